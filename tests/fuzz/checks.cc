#include "mxq/tests/fuzz/checks.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/strings/escaping.h"
#include "re2/re2.h"

namespace mxq::fuzz {

void Fail(const char* file, int line, std::string_view what) {
  std::cerr << file << ':' << line << ": failed: " << absl::CHexEscape(std::string(what)) << '\n';
  std::abort();
}

bool IsPlainLine(std::string_view text) {
  // RE2 is lax about UTF-8 only in a range that runs from U+0080 to the end.
  static const RE2 kPlain(
      R"([ -~\x{A0}-\x{2027}\x{202F}-\x{2065}\x{206A}-\x{D7FF}\x{E000}-\x{10FFFF}]*)");
  return RE2::FullMatch(text, kPlain);
}

bool ArePlainLines(std::string_view text) {
  while (!text.empty()) {
    if (!IsPlainLine(TakeUntil('\n', text))) return false;
  }
  return true;
}

bool Accepted(const absl::Status& status) {
  if (status.ok()) return true;
  const bool is_our_fault = absl::IsInternal(status) || absl::IsOutOfRange(status);
  if (is_our_fault || status.message().empty() || !IsPlainLine(status.ToString())) Must(status);
  return false;
}

void Must(const absl::Status& status) {
  if (!status.ok()) Fail(__FILE__, __LINE__, status.ToString());
}

std::string_view TakeUntil(char end, std::string_view& input) {
  const std::string_view taken = input.substr(0, input.find(end));
  input.remove_prefix(std::min(taken.size() + 1, input.size()));
  return taken;
}

}  // namespace mxq::fuzz
