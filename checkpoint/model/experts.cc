#include "mxq/checkpoint/model/experts.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::checkpoint {
namespace {

using Axis = ExpertLayout::Axis;

struct Fused {
  const ModelTensor* tensor;
  ModuleName name;
  const ExpertLayout* layout;
};

std::string WeightOf(const ModuleName& module) {
  return module.wrapping + module.Fill(module.key) + ".weight";
}

// The modules of one expert of the layer that `fused` names.
std::vector<ModuleName> ModulesOf(ModuleName fused, const ExpertLayout& layout, int64_t expert) {
  fused.numbers.push_back(std::to_string(expert));
  std::vector<ModuleName> modules;
  modules.reserve(layout.into.size());
  for (const std::string& key : layout.into)
    modules.push_back({fused.wrapping, key, fused.numbers});
  return modules;
}

absl::StatusOr<ExpertSplit> Split(const Fused& fused, Axis axis, const ModelConfig& config) {
  const std::vector<int64_t>& shape = fused.tensor->stored.shape;
  const ExpertLayout& layout = *fused.layout;
  if (shape.size() != 3 || std::min(shape[1], shape[2]) < 1 ||
      std::max(shape[1], shape[2]) > kMaxTransposedRows) {
    return InvalidArgument("expected three sizes, the last two from 1 to %d", kMaxTransposedRows);
  }
  if (shape[0] < 1 || shape[0] > kMaxGroups / 2) {
    return InvalidArgument("it has %d experts; expected 1 to %d", shape[0], kMaxGroups / 2);
  }
  if (!AsDtype(fused.tensor->Values(Dtype::kF32).type)) {
    return InvalidArgument("it is not bf16, f16 or f32");
  }
  const bool transposed = axis == Axis::kMiddle;
  const int64_t parts = std::ssize(layout.into);
  const int64_t rows = shape[transposed ? 2 : 1];
  const int64_t cols = shape[transposed ? 1 : 2];
  if (rows % parts != 0 || (layout.down ? rows : cols) != config.hidden_size) {
    return InvalidArgument("the hidden_size of %s is not where model_type %s has it", kConfigName,
                           Quoted(config.model_type));
  }
  if (layout.alternate && !transposed) return InvalidArgument("its gate and up rows alternate");

  ExpertSplit split = {.shape = {rows / parts, cols},
                       .transposed = transposed,
                       .interleaved = layout.alternate ? parts : 1};
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    std::ranges::move(ModulesOf(fused.name, layout, expert), std::back_inserter(split.modules));
  }
  return split;
}

// Gate and up together may be square, and so may down, but never both. So all of them tell the
// axis.
absl::StatusOr<Axis> FindAxis(const std::vector<Fused>& all, const ModelConfig& config) {
  const auto fits = [&](Axis axis) {
    return std::ranges::all_of(all,
                               [&](const Fused& each) { return Split(each, axis, config).ok(); });
  };
  const bool is_last = fits(Axis::kLast);
  if (is_last != fits(Axis::kMiddle)) return is_last ? Axis::kLast : Axis::kMiddle;
  return InvalidArgument("the experts' shapes and the hidden_size of %s do not tell their layout",
                         kConfigName);
}

// Equal matrices, one after the other, as [E, N, K]. Each expert has `parts` of them.
View Concatenated(std::vector<View> matrices, const std::string& name, int64_t parts) {
  const View first = matrices.front();
  const int64_t count = std::ssize(matrices);
  const auto read = [matrices = std::move(matrices)](int64_t at, std::span<std::byte> into) {
    const int64_t each = matrices.front().bytes;
    while (!into.empty()) {
      const int64_t bytes = std::min(each - at % each, std::ssize(into));
      MXQ_RETURN_IF_ERROR(matrices[at / each].read(at % each, into.first(bytes)));
      at += bytes;
      into = into.subspan(bytes);
    }
    return absl::OkStatus();
  };
  return {{name, first.type, {count / parts, parts * first.shape[0], first.shape[1]}},
          count * first.bytes,
          read,
          /*computed=*/true};
}

absl::StatusOr<ExpertJoin> Join(const ModuleName& fused, const ExpertLayout& layout,
                                const ModelTensors& tensors, Dtype dtype) {
  ExpertJoin join;
  std::vector<View> matrices;
  for (int64_t expert = 0; tensors.contains(WeightOf(ModulesOf(fused, layout, expert)[0]));
       ++expert) {
    for (const ModuleName& module : ModulesOf(fused, layout, expert)) {
      const auto found = tensors.find(join.parts.emplace_back(WeightOf(module)));
      if (found != tensors.end()) matrices.push_back(found->second.Values(dtype));
      if (found == tensors.end() || matrices.back().shape.size() != 2 ||
          matrices.back().bytes == 0 || matrices.back().shape[0] > kMaxTransposedRows / 2 ||
          !AsDtype(matrices.back().type) ||
          matrices.back().TypeAndShape() != matrices.front().TypeAndShape()) {
        return InvalidArgument("tensor %s is missing, or is not like the other experts",
                               Quoted(join.parts.back()));
      }
    }
  }
  const std::string name =
      fused.wrapping + fused.Fill(fused.key) + (layout.is_weight ? ".weight" : "");
  join.fused = Concatenated(std::move(matrices), name, std::ssize(layout.into));
  // Where either way round may have been the source's, this is the published one.
  if (layout.k != Axis::kLast) join.fused = Transposed(join.fused);
  return join;
}

}  // namespace

View ExpertSplit::Stack(const View& fused) const {
  return transposed ? Transposed(fused, interleaved) : fused;
}

std::vector<TensorHeader> ExpertSplit::Headers(StoredType type) const {
  std::vector<TensorHeader> headers;
  headers.reserve(modules.size());
  for (const ModuleName& module : modules) headers.push_back({WeightOf(module), type, shape});
  return headers;
}

ExpertSplits SplitExperts(const ModelTensors& tensors, const Family& family,
                          const ModelConfig& config) {
  if (family.experts.empty()) return {};
  std::vector<Fused> all;
  for (const auto& [name, tensor] : tensors) {
    ModuleName parsed = family.Parse(name);
    const auto layout = family.experts.find(parsed.key);
    if (layout != family.experts.end())
      all.push_back({&tensor, std::move(parsed), &layout->second});
  }
  const absl::StatusOr<Axis> found = FindAxis(all, config);
  ExpertSplits splits;
  for (const Fused& each : all) {
    const absl::StatusOr<Axis> axis = each.layout->k == Axis::kEither ? found : each.layout->k;
    splits.emplace(each.tensor->stored.name,
                   axis.ok() ? Split(each, *axis, config) : axis.status());
  }
  return splits;
}

absl::StatusOr<std::vector<ExpertJoin>> JoinExperts(const ModelTensors& tensors,
                                                    const Family& family, Dtype dtype) {
  std::vector<ExpertJoin> joins;
  for (const auto& [key, layout] : family.experts) {
    if (!layout.usual || layout.alternate) continue;
    for (const auto& [name, tensor] : tensors) {
      ModuleName first = family.Parse(name);
      if (first.key != layout.into[0] || first.numbers.empty() || first.numbers.back() != "0")
        continue;
      if (WeightOf(first) != name) continue;
      first.key = key;
      first.numbers.pop_back();
      MXQ_ASSIGN_OR_RETURN(joins.emplace_back(), Join(first, layout, tensors, dtype));
    }
  }
  return joins;
}

}  // namespace mxq::checkpoint
