// The ways in which inference engines expect an MXFP8 model to be described.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/block_format.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::checkpoint {

// Every dialect stores a weight in this format, with compact rowwise scales.
inline constexpr BlockFormat kDialectFormat = BlockFormatOf(Format::kMxfp8);
inline constexpr Element kDialectElement = Element::kE4M3;

enum class Dialect : uint8_t { kCompressedTensors, kModelOpt, kFp8 };

inline constexpr char kModelOptConfigName[] = "hf_quant_config.json";

// Follows a weight's name to make that of its scales.
constexpr const char* ScalesSuffixOf(Dialect dialect) {
  return dialect == Dialect::kFp8 ? "_scale_inv" : "_scale";
}

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::Dialect, "dialect", "compressed-tensors", "modelopt", "fp8");
