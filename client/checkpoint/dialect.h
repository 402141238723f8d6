// The ways in which inference engines expect an MXFP8 model to be described.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "mxq/client/checkpoint/skip_rules.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::checkpoint {

enum class Dialect : uint8_t { kCompressedTensors };

// Every dialect stores a weight as e4m3 with compact rowwise scales. This is all that differs.
struct DialectRules {
  // Follows a weight's name to make that of its scales.
  const char* scales_suffix;
  // The JSON text of config.json's quantization_config.
  std::string (*quantization_config)(const IgnoreList& ignore, bool weights_only);
};

const DialectRules& RulesOf(Dialect dialect);

}  // namespace mxq::checkpoint

template <>
struct mxq::EnumNames<mxq::checkpoint::Dialect> {
  static constexpr const char* kKind = "dialect";
  static constexpr std::array kNames = {"compressed-tensors"};
};
