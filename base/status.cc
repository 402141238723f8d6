#include "mxq/base/status.h"

#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace mxq {
namespace {

constexpr char kErrnoMark[] = "mxq/errno";

// Whether a character ends a line, or turns the direction of the text after it.
bool MovesText(uint32_t point) {
  return (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
}

// The length of the printable non-ASCII character that `text` starts with, or 0.
size_t PrintableUtf8Length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t point = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    point = point << 6 | (next & 0x3F);
  }
  constexpr uint32_t kFirstOfLength[] = {0, 0, 0xA0, 0x800, 0x10000};  // Below 0xA0: C1 controls.
  const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
  if (surrogate || MovesText(point)) return 0;
  return point >= kFirstOfLength[length] && point <= 0x10FFFF ? length : 0;
}

}  // namespace

absl::Status ErrnoStatus(int error, std::string_view what) {
  absl::Status status = absl::ErrnoToStatus(error, std::string(what));
  status.SetPayload(kErrnoMark, absl::Cord(absl::AlphaNum(error).Piece()));
  return status;
}

int ErrnoOf(const absl::Status& status) {
  const auto number = status.GetPayload(kErrnoMark);
  return number ? std::stoi(std::string(*number)) : 0;
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status longer(status.code(), absl::StrFormat("%s: %s", context, status.message()));
  status.ForEachPayload([&](auto mark, const absl::Cord& text) { longer.SetPayload(mark, text); });
  return longer;
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const size_t length = PrintableUtf8Length(text);
    if (length > 0) {
      quoted += text.substr(0, length);
    } else if (text.front() == '\'') {
      quoted += '\'';
    } else {
      quoted += absl::CHexEscape(std::string(1, text.front()));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return quoted + '"';
}

}  // namespace mxq
