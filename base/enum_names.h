// The one spelling of each enum value, for flags, files, messages and metrics.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "mxq/base/status.h"

namespace mxq {

// kKind says what an Enum is, and kNames lists its values in order.
template <typename Enum>
struct EnumNames;

}  // namespace mxq

// Gives an enum its names. It stands outside any namespace.
#define MXQ_ENUM_NAMES(Enum, kind, ...)                 \
  template <>                                           \
  struct mxq::EnumNames<Enum> {                         \
    static constexpr const char* kKind = kind;          \
    static constexpr std::array kNames = {__VA_ARGS__}; \
  }

namespace mxq {

template <typename Enum>
constexpr bool IsKnown(Enum value) {
  return static_cast<size_t>(value) < EnumNames<Enum>::kNames.size();
}

template <typename Enum>
constexpr const char* NameOf(Enum value) {
  return IsKnown(value) ? EnumNames<Enum>::kNames[static_cast<size_t>(value)] : "unknown";
}

// The error for a value, shown as `shown`, that is no Enum.
template <typename Enum>
absl::Status UnknownValue(std::string_view shown) {
  return InvalidArgument("unknown %s %s; expected one of %s", EnumNames<Enum>::kKind, shown,
                         absl::StrJoin(EnumNames<Enum>::kNames, ", "));
}

template <typename Enum>
absl::StatusOr<Enum> Parse(std::string_view name) {
  for (size_t i = 0; i < EnumNames<Enum>::kNames.size(); ++i) {
    if (name == EnumNames<Enum>::kNames[i]) return static_cast<Enum>(i);
  }
  return UnknownValue<Enum>(Quoted(name));
}

}  // namespace mxq
