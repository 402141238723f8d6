#include "mxq/base/json.h"

#include <algorithm>
#include <bit>
#include <unordered_set>
#include <utility>

#include "mxq/checkpoint/json_tokens.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

enum class Parsing : uint8_t { kWhole, kByMember };

// Copying and printing JSON are recursive, so its depth must be bounded before it is parsed.
absl::Status CheckOutline(std::string_view text, Parsing parsing) {
  JsonTokens tokens(text);
  if (tokens.Next() != "{") {
    return InvalidArgument("invalid JSON: expected an object, starting with {");
  }
  // The library would take one for the end of the text.
  if (text.find('\0') != text.npos) return InvalidArgument("invalid JSON: it holds a zero byte");
  int64_t values = 1;
  for (std::string_view token = tokens.Next(); !token.empty(); token = tokens.Next()) {
    if (tokens.depth() > kMaxJsonDepth) {
      return InvalidArgument("JSON is nested more than %d deep", kMaxJsonDepth);
    }
    if (parsing == Parsing::kByMember && tokens.depth() == 1) values = 1;
    if ((token == "," || token == "[" || token == "{") && ++values > kMaxJsonValues) {
      return InvalidArgument("JSON has more than the limit of %d values", kMaxJsonValues);
    }
  }
  return absl::OkStatus();
}

// The library's message, less its error number and its echo of the input, which may be huge.
absl::Status SyntaxError(const Json::exception& error) {
  constexpr size_t kMaxLength = 200;
  std::string_view message = error.what();
  message.remove_prefix(message.find(' ') + 1);
  message = message.substr(0, std::min(message.find("; last read"), kMaxLength));
  return InvalidArgument("invalid JSON: %s", message);
}

absl::StatusOr<Json> ParseWith(std::string_view text, const Json::parser_callback_t& callback) {
  try {
    return Json::parse(text, callback);
  } catch (const Json::exception& error) {
    return SyntaxError(error);
  }
}

bool IsCount(const Json& value) {
  return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
}

// The library escapes only the control characters that JSON forbids. `json` is valid UTF-8.
std::string WithoutControls(std::string_view json) {
  std::string text;
  text.reserve(json.size());
  while (!json.empty()) {
    const auto lead = static_cast<uint8_t>(json.front());
    const std::string_view character = json.substr(0, std::max(std::countl_one(lead), 1));
    json.remove_prefix(character.size());
    if (lead < 0x7F || Quoted(character).find('\\') == text.npos) {
      text += character;
    } else {
      const std::string escaped = Json(character).dump(-1, ' ', /*ensure_ascii=*/true);
      text.append(escaped, 1, escaped.size() - 2);
    }
  }
  return text;
}

}  // namespace

absl::Status CheckJsonLimits(std::string_view text) { return CheckOutline(text, Parsing::kWhole); }

absl::StatusOr<Json> ParseObject(std::string_view text) {
  MXQ_RETURN_IF_ERROR(CheckJsonLimits(text));
  return ParseWith(text, nullptr);
}

// A callback could pick the members out, but one that keeps any object makes the library quadratic.
absl::Status ParseMembers(std::string_view text, const MemberVisitor& visit) {
  MXQ_RETURN_IF_ERROR(CheckOutline(text, Parsing::kByMember));
  const auto keep_nothing = [](int, Json::parse_event_t, const Json&) { return false; };
  MXQ_RETURN_IF_ERROR(ParseWith(text, keep_nothing).status());

  std::unordered_set<std::string> keys;
  JsonTokens tokens(text);
  while (tokens.Next() != "}") {  // The opening brace, and then each comma.
    const std::string_view quoted_key = tokens.Next();
    if (quoted_key == "}") break;
    tokens.Next();  // The colon.
    MXQ_ASSIGN_OR_RETURN(const Json key, ParseWith(quoted_key, nullptr));
    MXQ_ASSIGN_OR_RETURN(const Json value, ParseWith(tokens.NextValue(), nullptr));
    const auto [name, is_new] = keys.insert(key.get<std::string>());
    if (!is_new) return InvalidArgument("%s appears twice", Quoted(*name));
    MXQ_RETURN_IF_ERROR(visit(*name, value));
  }
  return absl::OkStatus();
}

const Json& Member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto member = object.find(key);
  return member == object.end() ? kNull : *member;
}

absl::StatusOr<std::string> StringMember(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  if (!value.is_string()) return InvalidArgument("%s must be a string", Quoted(key));
  return value.get<std::string>();
}

absl::StatusOr<std::map<std::string, std::string>> StringsOf(const Json& object) {
  std::map<std::string, std::string> strings;
  if (object.is_null()) return strings;
  if (!object.is_object()) return InvalidArgument("expected an object of strings");
  for (const auto& member : object.items()) {
    MXQ_ASSIGN_OR_RETURN(strings[member.key()], StringMember(object, member.key()));
  }
  return strings;
}

absl::StatusOr<int64_t> CountMember(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  if (IsCount(value)) return value.get<int64_t>();
  return InvalidArgument("%s must be an integer from 0 to 2^63 - 1", Quoted(key));
}

absl::StatusOr<std::vector<int64_t>> CountsMember(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), IsCount)) {
    return InvalidArgument("%s must be a list of integers from 0 to 2^63 - 1", Quoted(key));
  }
  return value.get<std::vector<int64_t>>();
}

absl::Status CheckVersion(const Json& object, int newest) {
  const Json& version = Member(object, "version");
  if (!IsCount(version) || version == 0) {
    return InvalidArgument("\"version\" must be a positive integer");
  }
  if (version.get<int64_t>() <= newest) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrFormat("format version %d needs a newer mxq; this one reads up to version %d",
                      version.get<int64_t>(), newest));
}

std::string Dump(const Json& value, int indent) {
  return WithoutControls(
      value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
}

}  // namespace mxq::checkpoint
