// Which engines an output is for, and so its dialect and what more must stay unquantized.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/family_table.h"
#include "mxq/checkpoint/selection/linear.h"

namespace mxq::checkpoint {

struct Wishes {
  std::set<InferenceEngine>
      engines;  // With none: vLLM or else transformers, and all that can join.
  std::optional<Dialect> dialect;
  bool weights_only = false;  // Tell engines to leave activations unquantized.
  Format format = Format::kMxfp8;
};

struct Audience {
  std::set<InferenceEngine> engines;
  Dialect dialect;
  bool splits_experts = true;
  bool decodes = false;  // Tell transformers to decode the weights as it loads them.
  std::map<Format, std::set<std::string>> untaken;  // The keys that cannot be in each format.
  std::vector<std::string> warnings;
};

// Skips those of `linears` that the engines cannot take, or that they fuse with one that stays.
// An engine must take each of `formats`. None is served with most of what is expected left
// unquantized. An error says what would work.
absl::StatusOr<Audience> ChooseAudience(const FamilyTable& table, const Family& family,
                                        const Wishes& wishes, const std::set<Format>& formats,
                                        bool has_fused_experts, std::span<Linear> linears);

}  // namespace mxq::checkpoint
