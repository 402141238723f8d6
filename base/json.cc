#include "mxq/base/json.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <unordered_set>
#include <utility>

#include "mxq/base/status.h"

namespace mxq {
namespace {

// The library's message, less its error number and its echo of the input, which may be huge.
absl::Status SyntaxError(const Json::exception& error) {
  constexpr size_t kMaxLength = 200;
  std::string_view message = error.what();
  message.remove_prefix(message.find(' ') + 1);
  message = message.substr(0, std::min(message.find("; last read"), kMaxLength));
  return InvalidArgument("invalid JSON: %s", message);
}

// Reads a text, and shows in `*at` how far the parser has come.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return **at; }
  void operator++() const { ++*at; }
  bool operator==(const Cursor& other) const { return *at == *other.at; }

  const char** at;
};

// Takes the parser's events for one object, and builds nothing. Copying and printing JSON are
// recursive, so its depth must be known to be bounded before it is built.
class Scanner {
 public:
  using Visitor = std::function<absl::Status(const MemberText&)>;

  // With a visitor, values are counted for each member, and not for the whole.
  static absl::Status Scan(std::string_view text, const Visitor& visit) {
    if (const size_t first = text.find_first_not_of(" \t\r\n");
        first == text.npos || text[first] != '{') {
      return InvalidArgument("invalid JSON: expected an object, starting with {");
    }
    // The library would take one for the end of the text.
    if (text.find('\0') != text.npos) return InvalidArgument("invalid JSON: it holds a zero byte");
    Scanner scanner(text, visit);
    const char* end = text.data() + text.size();
    Json::sax_parse(Cursor{&scanner.at_}, Cursor{&end}, &scanner);
    return scanner.status_;
  }

  bool null() { return Begin() && End(at_); }
  bool boolean(bool /*value*/) { return null(); }
  bool string(const std::string& /*value*/) { return null(); }
  bool binary(const Json::binary_t& /*value*/) { return null(); }

  // The parser has read one letter more, to find a number's end.
  bool number_integer(int64_t /*value*/) { return Begin() && End(at_ - 1); }
  bool number_unsigned(uint64_t /*value*/) { return number_integer(0); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return number_integer(0); }

  bool start_array(size_t /*size*/) {
    if (depth_++ == 0) member_begin_ = at_;
    if (depth_ <= kMaxJsonDepth) return Begin();
    return Keep(InvalidArgument("JSON is nested more than %d deep", kMaxJsonDepth));
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return --depth_ == 0 || End(at_); }
  bool end_object() { return end_array(); }

  bool key(const std::string& key) {
    if (depth_ > 1 || !visit_) return true;
    key_ = key;
    key_end_ = at_;
    values_ = 0;
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& error) {
    return Keep(SyntaxError(error));
  }

 private:
  Scanner(std::string_view text, const Visitor& visit) : visit_(visit), at_(text.data()) {}

  bool Begin() {
    return ++values_ <= kMaxJsonValues ||
           Keep(InvalidArgument("JSON has more than the limit of %d values", kMaxJsonValues));
  }

  bool End(const char* end) {
    if (depth_ > 1 || !visit_) return true;
    std::string_view value(key_end_, end);
    value.remove_prefix(std::min(value.find_first_not_of(": \t\r\n"), value.size()));
    return Keep(visit_({std::move(key_), {std::exchange(member_begin_, end), end}, value}));
  }

  bool Keep(absl::Status status) { return (status_ = std::move(status)).ok(); }

  const Visitor& visit_;
  const char* at_;
  int depth_ = 0;
  int64_t values_ = 0;
  std::string key_;
  const char* key_end_ = nullptr;
  const char* member_begin_ = nullptr;
  absl::Status status_;
};

// For text that has been scanned.
Json Build(std::string_view text) { return Json::parse(text, nullptr, /*allow_exceptions=*/false); }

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

absl::Status CheckJsonLimits(std::string_view text) { return Scanner::Scan(text, nullptr); }

absl::Status ScanMembers(std::string_view text, const Scanner::Visitor& visit) {
  return Scanner::Scan(text, visit);
}

absl::StatusOr<Json> ParseObject(std::string_view text) {
  MXQ_RETURN_IF_ERROR(CheckJsonLimits(text));
  return Build(text);
}

absl::Status ParseMembers(std::string_view text, const MemberVisitor& visit) {
  std::unordered_set<std::string> keys;
  return ScanMembers(text, [&](const MemberText& member) {
    if (keys.insert(member.key).second) return visit(member.key, Build(member.value));
    return InvalidArgument("%s appears twice", Quoted(member.key));
  });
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

}  // namespace mxq
