// The ways in which inference engines expect an MXFP8 model to be described.
#pragma once

#include <array>
#include <cstdint>

#include "mxq/kernels/plan/names.h"

namespace mxq::checkpoint {

// Every dialect stores a weight as e4m3 with compact rowwise scales.
enum class Dialect : uint8_t { kCompressedTensors, kModelOpt, kFp8 };

inline constexpr char kModelOptConfigName[] = "hf_quant_config.json";

// Follows a weight's name to make that of its scales.
constexpr const char* ScalesSuffixOf(Dialect dialect) {
  return dialect == Dialect::kFp8 ? "_scale_inv" : "_scale";
}

}  // namespace mxq::checkpoint

template <>
struct mxq::EnumNames<mxq::checkpoint::Dialect> {
  static constexpr const char* kKind = "dialect";
  static constexpr std::array kNames = {"compressed-tensors", "modelopt", "fp8"};
};
