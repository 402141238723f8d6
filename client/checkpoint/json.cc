#include "mxq/client/checkpoint/json.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "mxq/client/checkpoint/json_tokens.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Copying and printing JSON are recursive, so its depth must be bounded before it is parsed.
absl::Status CheckOutline(std::string_view text) {
  JsonTokens tokens(text);
  if (tokens.Next() != "{")
    return InvalidArgument("invalid JSON: expected an object, starting with {");
  // The library would take one for the end of the text.
  if (text.find('\0') != text.npos) return InvalidArgument("invalid JSON: it holds a zero byte");
  while (!tokens.Next().empty()) {
    if (tokens.depth() > kMaxJsonDepth) {
      return InvalidArgument("JSON is nested more than %d deep", kMaxJsonDepth);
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
  MXQ_RETURN_IF_ERROR(CheckOutline(text));
  try {
    return Json::parse(text, callback);
  } catch (const Json::exception& error) {
    return SyntaxError(error);
  }
}

bool IsCount(const Json& value) {
  return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
}

}  // namespace

absl::StatusOr<Json> ParseObject(std::string_view text) { return ParseWith(text, nullptr); }

absl::Status ParseMembers(std::string_view text, const MemberVisitor& visit) {
  using Event = Json::parse_event_t;
  std::unordered_set<std::string> keys;
  std::string key;
  absl::Status status;
  // Returns whether the parser should keep the value.
  const auto on_event = [&](int depth, Event event, const Json& value) {
    if (!status.ok()) return false;
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event != Event::key) {
      status = visit(key, value);
      return false;
    }
    key = value.get<std::string>();
    if (!keys.insert(key).second) status = InvalidArgument("%s appears twice", Quoted(key));
    return true;
  };
  MXQ_RETURN_IF_ERROR(ParseWith(text, on_event).status());
  return status;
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
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace mxq::checkpoint
