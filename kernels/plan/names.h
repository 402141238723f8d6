// The one spelling of each enum value, for flags, files, messages and metrics.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "mxq/kernels/format/types.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/base/status.h"

namespace mxq {

// kKind says what an Enum is, and kNames lists its values in order.
template <typename Enum>
struct EnumNames;

template <>
struct EnumNames<Dtype> {
  static constexpr const char* kKind = "dtype";
  static constexpr std::array kNames = {"bf16", "f16", "f32"};
};

template <>
struct EnumNames<Element> {
  static constexpr const char* kKind = "element type";
  static constexpr std::array kNames = {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"};
};

template <>
struct EnumNames<ScaleRule> {
  static constexpr const char* kKind = "scale rule";
  static constexpr std::array kNames = {"rceil", "floor", "ceil", "even", "compressed-tensors"};
};

template <>
struct EnumNames<Direction> {
  static constexpr const char* kKind = "direction";
  static constexpr std::array kNames = {"rowwise", "colwise", "both"};
};

template <>
struct EnumNames<ScaleLayout> {
  static constexpr const char* kKind = "scale layout";
  static constexpr std::array kNames = {"compact", "swizzled", "gfx950"};
};

template <>
struct EnumNames<Activation> {
  static constexpr const char* kKind = "activation";
  static constexpr std::array kNames = {"none", "gelu", "qgelu", "silu", "relu", "srelu"};
};

template <>
struct EnumNames<Part> {
  static constexpr const char* kKind = "part";
  static constexpr std::array kNames = {"values",         "activation_input", "rowwise_data",
                                        "rowwise_scales", "colwise_data",     "colwise_scales",
                                        "dbias"};
};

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
