// What a converted model tells engines of its quantization, in each dialect.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "mxq/client/checkpoint/convert/ignore_list.h"
#include "mxq/client/checkpoint/model/dialect.h"

namespace mxq::checkpoint {

struct Description {
  std::string quantization_config;           // JSON text, for config.json.
  std::map<std::string, std::string> files;  // What else engines look for, by name.
  std::vector<std::string> warnings;         // What the dialect cannot say.
};

Description Describe(Dialect dialect, const IgnoreList& ignore, bool weights_only);

}  // namespace mxq::checkpoint
