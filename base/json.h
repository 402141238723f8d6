// JSON, with failures as Status values. Slow to compile: include it from .cc files only.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/base/enum_names.h"
#include "nlohmann/json.hpp"

namespace mxq {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// Parsed, a value can take 30 times the room of its text. This is the most that are held at once.
inline constexpr int64_t kMaxJsonValues = 8'000'000;

// An error if ParseObject would refuse `text` for its depth or its size.
absl::Status CheckJsonLimits(std::string_view text);

// A member of an object, as it stands in the object's text.
struct MemberText {
  std::string key;
  std::string_view whole;  // From the end of the member before it, or from after the brace.
  std::string_view value;
};

// Gives `visit` each member of an object in turn, unparsed. Each is within the limits by itself.
absl::Status ScanMembers(std::string_view text,
                         const std::function<absl::Status(const MemberText& member)>& visit);

// Parses an object, giving `visit` each member in turn. Only one member is in memory at a time.
// A repeated key is an error, since readers disagree on which one counts.
using MemberVisitor = std::function<absl::Status(const std::string& key, const Json& value)>;
absl::Status ParseMembers(std::string_view text, const MemberVisitor& visit);

// Parses an object. Of a repeated key, the last counts, as in Python.
absl::StatusOr<Json> ParseObject(std::string_view text);

// Null if `object` is no object or lacks the key.
const Json& Member(const Json& object, std::string_view key);

absl::StatusOr<std::string> StringMember(const Json& object, const std::string& key);

template <typename Enum>
absl::StatusOr<Enum> EnumMember(const Json& object, const std::string& key) {
  MXQ_ASSIGN_OR_RETURN(const std::string name, StringMember(object, key));
  return Parse<Enum>(name);
}

// Every member, which must be a string. Null has none.
absl::StatusOr<std::map<std::string, std::string>> StringsOf(const Json& object);

// An integer from 0 to 2^63 - 1, and a list of such.
absl::StatusOr<int64_t> CountMember(const Json& object, const std::string& key);
absl::StatusOr<std::vector<int64_t>> CountsMember(const Json& object, const std::string& key);

// An error unless the member "version" is from 1 to `newest`.
absl::Status CheckVersion(const Json& object, int newest);

// Compact unless `indent` is given. Bytes that are not UTF-8 become U+FFFD, and what Quoted
// keeps from a terminal is escaped.
std::string Dump(const Json& value, int indent = -1);

}  // namespace mxq
