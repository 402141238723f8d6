// Making and passing on absl::Status values.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"

#define MXQ_RETURN_IF_ERROR(expression)                                              \
  do {                                                                               \
    if (absl::Status mxq_status = (expression); !mxq_status.ok()) return mxq_status; \
  } while (false)

// MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
#define MXQ_ASSIGN_OR_RETURN(target, ...) \
  MXQ_ASSIGN_OR_RETURN_VIA(MXQ_JOIN(mxq_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `result` is a name and `target` may be a declaration.
#define MXQ_ASSIGN_OR_RETURN_VIA(result, target, ...)  \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define MXQ_JOIN(a, b) MXQ_JOIN_EXPANDED(a, b)
#define MXQ_JOIN_EXPANDED(a, b) a##b

namespace mxq {

template <typename... Args>
absl::Status InvalidArgument(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// "what: strerror(error)". ErrnoOf gives the number back, and 0 for any other status.
absl::Status ErrnoStatus(int error, std::string_view what);
int ErrnoOf(const absl::Status& status);

// "context: message", with the same code and payloads. An OK status stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context);

template <typename T>
absl::StatusOr<T> WithContext(absl::StatusOr<T> result, std::string_view context) {
  if (result.ok()) return result;
  return WithContext(result.status(), context);
}

// A user's text in double quotes, safe for a log line or a terminal: quotes, control characters and
// bytes that are not UTF-8 are escaped, and text in any script stays readable.
std::string Quoted(std::string_view text);

}  // namespace mxq
