// Which tensors of a model are quantized, judged by names, shapes and the config.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "mxq/client/checkpoint/model_config.h"
#include "mxq/client/checkpoint/tensor.h"

namespace mxq::checkpoint {

// The layers that an engine must not take for quantized.
struct IgnoreList {
  std::set<std::string> modules;
  // For modules that are not in the files, or that engines rename. Each is matched from the start
  // of a module's name, and means the same to RE2 and to Python.
  std::set<std::string> patterns;
};

struct Selection {
  // Why each of these tensors stays as it is. Every other is the weight of a Linear layer.
  std::map<std::string, std::string> skipped;
  IgnoreList ignore;
};

Selection SelectWeights(std::span<const TensorHeader> tensors, const ModelConfig& config);

// Named and shaped like the weight of a Linear layer.
bool IsWeightMatrix(const TensorHeader& tensor);

}  // namespace mxq::checkpoint
