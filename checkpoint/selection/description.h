// What a converted model tells engines of its quantization, in each dialect.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "mxq/checkpoint/selection/audience.h"
#include "mxq/checkpoint/selection/ignore_list.h"

namespace mxq::checkpoint {

struct Description {
  std::string quantization_config;           // JSON text, for config.json.
  std::map<std::string, std::string> files;  // What else engines look for, by name.
  std::vector<std::string> warnings;         // What the dialect cannot say.
  // A module that must stay, and that the list cannot name to SGLang without naming a quantized
  // one.
  std::optional<std::string> unclear_to_sglang;
};

Description Describe(const Audience& audience, const IgnoreList& ignore, bool weights_only);

}  // namespace mxq::checkpoint
