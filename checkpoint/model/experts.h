// Tensors that hold all of a layer's experts, as one matrix for each projection of each, [N, K].
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/config.h"
#include "mxq/checkpoint/model/family.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/safetensors/view.h"

namespace mxq::checkpoint {

struct ExpertSplit {
  // The matrices of `modules`, one after the other.
  View Stack(const View& fused) const;
  std::vector<TensorHeader> Headers(StoredType type) const;

  // The first expert's gate and up, then the second's, and so on.
  std::vector<ModuleName> modules;
  std::vector<int64_t> shape;  // Of each.
  bool transposed = false;
  int64_t interleaved = 1;
};

// For each tensor that the family knows as fused experts. The layout must agree with the config's
// hidden size, and an error says how it does not.
using ExpertSplits = std::map<std::string, absl::StatusOr<ExpertSplit>>;
ExpertSplits SplitExperts(const ModelTensors& tensors, const Family& family,
                          const ModelConfig& config);

// The way back, for a family whose loaders take plain experts only fused.
struct ExpertJoin {
  std::vector<std::string> parts;  // The tensors that it is made of.
  View fused;
};
absl::StatusOr<std::vector<ExpertJoin>> JoinExperts(const ModelTensors& tensors,
                                                    const Family& family, Dtype dtype);

}  // namespace mxq::checkpoint
