// The ways in which inference engines expect a quantized model to be stored and described.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/block_format.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::checkpoint {

enum class Dialect : uint8_t { kCompressedTensors, kModelOpt, kFp8, kGptOss };

inline constexpr char kModelOptConfigName[] = "hf_quant_config.json";

// Labels of whole models: in several formats, and in NVFP4 with quantized activations.
inline constexpr char kMixedLabel[] = "mixed-precision";
inline constexpr char kModelOptW4A4Label[] = "NVFP4";

// The last size of data that is in blocks.
inline constexpr int64_t kBytesOfFp4Block = BlockFormatOf(Format::kMxfp4).block.cols / 2;

// How a dialect stores a weight [N, K] in a format. Scales are compact, and FP8 is e4m3.
struct Scheme {
  enum class Shapes : uint8_t {
    kUsual,        // As a Plan has them.
    kSqueezed,     // Scales are [N].
    kSpread,       // Scales are [N / 128, 1, K / 128, 1].
    kDataInBlocks  // Data is [N, K / 32, 16].
  };

  Dialect dialect;
  Format format;
  const char* label;  // What the config calls it.
  // Each of these follows the weight's name.
  const char* data;
  const char* scales;
  const char* tensor_scale = nullptr;
  Shapes shapes = Shapes::kUsual;

  // Of NVFP4's activations. It stands in the place of "weight".
  constexpr const char* input_scale() const {
    return inverts_tensor_scale() ? "input_global_scale" : "input_scale";
  }

  // compressed-tensors stores the inverse, and gives it a dimension.
  constexpr bool inverts_tensor_scale() const { return dialect == Dialect::kCompressedTensors; }
};

// clang-format off
inline constexpr Scheme kSchemes[] = {
    {Dialect::kCompressedTensors, Format::kMxfp8,      "mxfp8-quantized",      "",        "_scale"},
    {Dialect::kCompressedTensors, Format::kMxfp4,      "mxfp4-pack-quantized", "_packed", "_scale"},
    {Dialect::kCompressedTensors, Format::kNvfp4,      "nvfp4-pack-quantized", "_packed", "_scale",
     "_global_scale"},
    {Dialect::kCompressedTensors, Format::kFp8Channel, "float-quantized",      "",        "_scale"},
    {Dialect::kCompressedTensors, Format::kFp8Block,   "float-quantized",      "",        "_scale"},
    {Dialect::kFp8,      Format::kMxfp8,      "mxfp8",       "", "_scale_inv"},
    {Dialect::kFp8,      Format::kFp8Block,   "fp8",         "", "_scale_inv"},
    {Dialect::kModelOpt, Format::kMxfp8,      "MXFP8",       "", "_scale"},
    {Dialect::kModelOpt, Format::kNvfp4,      "W4A16_NVFP4", "", "_scale", "_scale_2"},
    {Dialect::kModelOpt, Format::kFp8Channel, "FP8_PER_CHANNEL_PER_TOKEN", "", "_scale", nullptr,
     Scheme::Shapes::kSqueezed},
    {Dialect::kModelOpt, Format::kFp8Block,   "FP8_PB_WO",   "", "_scale", nullptr,
     Scheme::Shapes::kSpread},
    {Dialect::kGptOss,   Format::kMxfp4,      "mxfp4", "_blocks", "_scales", nullptr,
     Scheme::Shapes::kDataInBlocks},
};
// clang-format on

// Null if the dialect lacks the format.
constexpr const Scheme* FindScheme(Dialect dialect, Format format) {
  for (const Scheme& scheme : kSchemes) {
    if (scheme.dialect == dialect && scheme.format == format) return &scheme;
  }
  return nullptr;
}

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::Dialect, "dialect", "compressed-tensors", "modelopt", "fp8",
               "gpt-oss");
