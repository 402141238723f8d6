// The families that mxq knows. scripts/survey makes the table, and docs/families.md explains it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/config.h"
#include "mxq/checkpoint/model/family.h"
#include "mxq/checkpoint/store/paths.h"

namespace mxq::checkpoint {

// In a converted model: for the way back, where the built-in table cannot say how the experts were
// fused.
inline constexpr char kExpertsTableName[] = "mxq-experts.json";

struct EngineFacts {
  struct OfFormat {
    std::string gpus;
    bool takes_weights_only = true;
    bool takes_weights_only_experts = true;
  };

  const OfFormat& of(Format format) const {
    const auto found = formats.find(format);
    return found == formats.end() ? usual : found->second;
  }

  std::string version;  // That which was surveyed.
  OfFormat usual;
  std::map<Format, OfFormat> formats;  // Where they differ from that.
};

struct FamilyTable {
  static absl::StatusOr<FamilyTable> Parse(const std::string& text);

  // The built-in one, with the families of the file `more` in place of its own.
  static absl::StatusOr<FamilyTable> Load(const std::optional<Path>& more = std::nullopt);

  // A multimodal model gets the layers of the language model that its config chooses. NotFound says
  // which type is missing.
  absl::StatusOr<Family> Find(const ModelConfig& config) const;

  std::map<std::string, Family> families;
  std::map<InferenceEngine, EngineFacts> engines;
};

// The text of a table that says how one family's experts are fused, and no more.
std::string TableOfExperts(const std::string& model_type, const Family& family);

}  // namespace mxq::checkpoint
