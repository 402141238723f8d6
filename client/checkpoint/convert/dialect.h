// The ways in which inference engines expect an MXFP8 model to be described.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "mxq/client/checkpoint/convert/ignore_list.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::checkpoint {

// Every dialect stores a weight as e4m3 with compact rowwise scales.
enum class Dialect : uint8_t { kCompressedTensors, kModelOpt, kFp8 };

inline constexpr char kModelOptConfigName[] = "hf_quant_config.json";

// Follows a weight's name to make that of its scales.
constexpr const char* ScalesSuffixOf(Dialect dialect) {
  return dialect == Dialect::kFp8 ? "_scale_inv" : "_scale";
}

struct Description {
  std::string quantization_config;           // JSON text, for config.json.
  std::map<std::string, std::string> files;  // What else engines look for, by name.
  std::vector<std::string> warnings;         // What the dialect cannot say.
};

Description Describe(Dialect dialect, const IgnoreList& ignore, bool weights_only);

}  // namespace mxq::checkpoint

template <>
struct mxq::EnumNames<mxq::checkpoint::Dialect> {
  static constexpr const char* kKind = "dialect";
  static constexpr std::array kNames = {"compressed-tensors", "modelopt", "fp8"};
};
