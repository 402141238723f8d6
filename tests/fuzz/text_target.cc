// The input is text, as a flag or a name gives it. Every small parser gets all of it.

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "mxq/base/host_port.h"
#include "mxq/base/json.h"
#include "mxq/checkpoint/convert/model_part.h"
#include "mxq/client/cli/group_rows.h"
#include "mxq/server/net/address.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

// As C reads a string, except that \x takes exactly two digits.
std::string Unquoted(std::string_view quoted) {
  MXQ_REQUIRE(quoted.starts_with('"'));
  quoted.remove_prefix(1);
  std::string text;
  while (!quoted.starts_with('"')) {
    MXQ_REQUIRE(!quoted.empty());
    const size_t length = quoted.starts_with("\\x") ? 4 : quoted.starts_with('\\') ? 2 : 1;
    std::string character;
    MXQ_REQUIRE(absl::CUnescape(std::string(quoted.substr(0, length)), &character));
    text += character;
    quoted.remove_prefix(length);
  }
  MXQ_REQUIRE(quoted == "\"");
  return text;
}

void CheckQuoting(const std::string& text) {
  MXQ_REQUIRE(IsPlainLine(Quoted(text)) && Unquoted(Quoted(text)) == text);
  const std::string json = Dump(text);
  const auto read = Json::parse(json).get<std::string>();
  MXQ_REQUIRE(IsPlainLine(json) && (read == text || read.find("\uFFFD") != read.npos));
}

void CheckAddress(const std::string& text) {
  const std::optional<HostPort> address = HostPort::Parse(text);
  MXQ_REQUIRE(Accepted(server::CheckTcpAddress(text)) == address.has_value());
  MXQ_REQUIRE(Accepted(server::CheckAddress(text)) || !address);
  if (!address) return;
  MXQ_REQUIRE(address->port >= 0 && address->port <= 65535);
  const std::optional<HostPort> again = HostPort::Parse(server::WithPort(text, 1));
  MXQ_REQUIRE(again && again->host == address->host && again->port == 1);
  if (server::IsLocal(text) && address->host != "localhost" && address->host != "::1") {
    MXQ_REQUIRE(address->host.find_first_not_of("0123456789.") == std::string::npos);
  }
}

void CheckGroups(const std::string& text) {
  const auto rows = cli::ParseGroupRows(text);
  if (!Accepted(rows)) return;
  MXQ_REQUIRE(!rows->empty() && std::ranges::min(*rows) >= 0);
  MXQ_REQUIRE(Must(cli::ParseGroupRows(absl::StrJoin(*rows, ","))) == *rows);
}

void CheckPart(const std::string& text) {
  const auto part = checkpoint::ModelPart::Parse(text);
  if (Accepted(part)) MXQ_REQUIRE(part->index >= 0 && part->index < part->count);
}

}  // namespace

void FuzzText(std::string_view input) {
  for (const auto check : {CheckQuoting, CheckAddress, CheckGroups, CheckPart}) {
    check(std::string(input));
  }
}

}  // namespace mxq::fuzz
