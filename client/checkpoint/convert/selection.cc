#include "mxq/client/checkpoint/convert/selection.h"

#include <unordered_map>
#include <utility>

#include "mxq/client/checkpoint/convert/module_names.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Catches an embedding or a head of any name. Within a numbered layer, the size is a coincidence.
bool IsTable(const Linear& linear, const ModelConfig& config) {
  return config.table_rows.contains(linear.rows) && NameParts(linear.module).numbers.empty();
}

std::string ReasonToSkip(const Linear& linear, const ModelConfig& config, Choices& choices) {
  const std::string weight = linear.module + ".weight";
  const bool unwanted = choices.skip.Match({linear.module, weight, linear.tensor});
  const bool wanted = choices.only.Match({linear.module, weight, linear.tensor});
  if (const SkipRule* rule = RuleFor(linear.module)) return rule->reason;
  if (IsTable(linear, config)) return "embedding";
  if (unwanted) return "matches --skip";
  if (!wanted && !choices.only.empty()) return "does not match --only";
  if (!linear.is_float) return "not bf16, f16 or f32";
  return linear.cols % kBlockSize == 0 ? "" : "columns not a multiple of 32";
}

// Weights that are quantized together or not at all. Such sets overlap, so a weight that one of
// them skips can take another with it.
class Bonds {
 public:
  explicit Bonds(std::span<Linear> linears) {
    for (Linear& linear : linears) {
      if (!linear.quantized()) {
        skipped_.push_back(&linear);
        continue;
      }
      if (const auto set = FusedSetOf(linear.module)) fused_[*set].push_back(&linear);
      const NameParts name(linear.module);
      if (!name.stem.empty()) namesakes_[name.stem].push_back(&linear);
    }
  }

  // Gives the weights that it skipped.
  std::span<Linear* const> SkipWholeSets() {
    const size_t before = skipped_.size();
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
    for (size_t i = 0; i < skipped_.size(); ++i) {
      SkipFusedWith(skipped_[i]->module);
      SkipNamesakesOf(skipped_[i]->module);
    }
    return std::span(skipped_).subspan(before);
  }

 private:
  void SkipFusedWith(const std::string& module) {
    const auto set = FusedSetOf(module);
    if (!set) return;
    for (Linear* other : std::exchange(fused_[*set], {})) {
      Skip(*other, "fused with a skipped weight");
    }
  }

  // The ignore list must match `module` whatever an engine puts before its stem. It can spare
  // another of that stem only by their towers.
  void SkipNamesakesOf(const std::string& module) {
    const SkipRule* rule = RuleFor(module);
    if (rule != nullptr && rule->listed != SkipRule::Listed::kNever) return;
    const NameParts name(module);
    std::erase_if(namesakes_[name.stem], [&](Linear* other) {
      const bool told_apart =
          !name.tower.empty() &&
          ("." + other->module).find("." + name.tower + ".") == std::string::npos;
      if (!told_apart) Skip(*other, "named like a skipped weight");
      return !told_apart;
    });
  }

  void Skip(Linear& linear, const char* reason) {
    if (!linear.quantized()) return;
    linear.skipped = reason;
    skipped_.push_back(&linear);
  }

  std::unordered_map<std::string, std::vector<Linear*>> fused_;
  std::unordered_map<std::string, std::vector<Linear*>> namesakes_;
  std::vector<Linear*> skipped_;
};

}  // namespace

std::vector<std::string> Select(std::span<Linear> linears, const ModelConfig& config,
                                Choices choices) {
  for (Linear& linear : linears) linear.skipped = ReasonToSkip(linear, config, choices);
  std::vector<std::string> warnings = choices.skip.Unused();
  std::ranges::move(choices.only.Unused(), std::back_inserter(warnings));

  Bonds bonds(linears);
  const std::span<Linear* const> bound = bonds.SkipWholeSets();
  if (!bound.empty() && !(choices.skip.empty() && choices.only.empty())) {
    warnings.push_back(absl::StrFormat(
        "more weights stay unquantized than the flags ask: %d, such as %s, which is %s",
        bound.size(), Quoted(bound.front()->module), bound.front()->skipped));
  }
  return warnings;
}

}  // namespace mxq::checkpoint
