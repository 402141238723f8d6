// What a converted model tells engines of its quantization, in each dialect.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "mxq/checkpoint/selection/audience.h"

namespace mxq::checkpoint {

struct Description {
  std::string quantization_config;           // JSON text, for config.json.
  std::map<std::string, std::string> files;  // What else engines look for, by name.
  std::vector<std::string> warnings;         // What the dialect cannot say.
  // A module that must stay, and that the list cannot name to SGLang without naming a quantized
  // one.
  std::optional<std::string> unclear_to_sglang;
  bool quantizes_activations = false;
};

struct Activations {
  bool AreQuantizedIn(Format format) const {
    if (format == Format::kNvfp4) return have_scales;
    return !weights_only && !BlockFormatOf(format).is_fp4();
  }

  bool weights_only;  // They were asked to stay, where they would not.
  bool have_scales;   // From a calibration.
};

// At least one of `linears` must be quantized.
Description Describe(const Audience& audience, std::span<const Linear> linears,
                     const Family& family, Activations activations);

}  // namespace mxq::checkpoint
