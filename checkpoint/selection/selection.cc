#include "mxq/checkpoint/selection/selection.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// A smaller matrix that the family does not know is taken for no Linear layer's.
constexpr int64_t kLeastSide = 32;

class Selector {
 public:
  Selector(const Family& family, Format format, Choices& choices)
      : family_(family), format_(format), choices_(choices) {}

  absl::Status Add(const ModelTensor& tensor, const absl::StatusOr<ExpertSplit>* split) {
    const StoredTensor& stored = tensor.stored;
    const std::vector<int64_t>& shape = stored.shape;
    if (split != nullptr && split->ok()) {
      const std::vector<ModuleName>& modules = (*split)->modules;
      const int64_t parts = std::ssize(modules) / shape.front();
      for (int64_t i = 0; i < std::ssize(modules); ++i)
        AddMatrix(tensor, modules[i], (*split)->shape).expert = i / parts;
      return absl::OkStatus();
    }
    if (shape.size() < 2) return absl::OkStatus();
    ModuleName name = family_.Parse(stored.name);
    if (split == nullptr && shape.size() == 2 && stored.name.ends_with(".weight")) {
      AddMatrix(tensor, std::move(name), shape);
      return absl::OkStatus();
    }
    const bool is_large = std::min(shape.back(), shape[shape.size() - 2]) >= kLeastSide;
    if (split == nullptr && !(is_large && family_.IsRepeated(name.key))) return absl::OkStatus();

    Linear& linear = AddMatrix(tensor, std::move(name), shape);
    if (linear.quantized()) linear.skipped = "not a weight matrix";
    const bool is_strange = shape.size() == 3 && !family_.Knows(linear.name.key);
    if (linear.expected == 0 || (split == nullptr && !is_strange)) return absl::OkStatus();
    return absl::UnimplementedError(absl::StrFormat(
        "it holds fused experts (%s) in a layout that is not known: %s; --skip would copy it",
        stored.TypeAndShape(),
        split != nullptr ? split->status().message() : "its family has no such tensor"));
  }

  std::vector<Linear> Take() && { return std::move(linears_); }

 private:
  Linear& AddMatrix(const ModelTensor& tensor, ModuleName name, const std::vector<int64_t>& shape) {
    Linear& linear = linears_.emplace_back();
    linear.module = name.wrapping + name.Fill(name.key);
    linear.tensor = tensor.stored.name;
    linear.name = std::move(name);
    linear.format = format_;
    linear.shape = shape;
    const bool is_repeated = family_.IsRepeated(linear.name.key);
    if (const auto usual = family_.spellings.find(linear.name.key);
        usual != family_.spellings.end()) {
      linear.name.key = usual->second;
      linear.respelled = true;
    }
    const std::string weight = linear.module + ".weight";
    const bool unwanted = choices_.skip.Match({linear.module, weight, linear.tensor});
    const bool wanted = choices_.only.Match({linear.module, weight, linear.tensor});
    if (!is_repeated) {
      linear.skipped = "outside the main model's repeated layers";
    } else if (const auto rule = family_.stays.find(linear.name.key); rule != family_.stays.end()) {
      linear.skipped = rule->second;
    } else if (unwanted) {
      linear.skipped = "matches --skip";
    } else if (!wanted && !choices_.only.empty()) {
      linear.skipped = "does not match --only";
    } else {
      linear.expected = *TensorHeader{"", StoredType::kU8, shape}.CountBytes();
      linear.skipped = WhyNotPossible(tensor, linear.name.key);
    }
    return linear;
  }

  std::string WhyNotPossible(const ModelTensor& tensor, const std::string& key) const {
    if (const auto unfit = family_.unfit.find(key); unfit != family_.unfit.end()) {
      return unfit->second;
    }
    if (!family_.linears.contains(key)) return "not known in this family";
    if (!tensor.quantized && !AsDtype(tensor.stored.type)) return "not bf16, f16 or f32";
    return "";
  }

  const Family& family_;
  const Format format_;
  Choices& choices_;
  std::vector<Linear> linears_;
};

// Engines misread short blocks, or join matrices across them.
std::string WhyNotInBlocks(const Linear& linear) {
  const auto [height, width] = BlockFormatOf(linear.format).block;
  if (width != kWholeRow && linear.shape.back() % width != 0)
    return absl::StrFormat("columns not a multiple of %d", width);
  if (linear.shape.front() % height != 0)
    return absl::StrFormat("rows not a multiple of %d", height);
  return "";
}

}  // namespace

absl::StatusOr<std::vector<Linear>> SelectLinears(const ModelTensors& tensors,
                                                  const ExpertSplits& splits, const Family& family,
                                                  Format format, Choices& choices,
                                                  std::vector<std::string>& warnings) {
  Selector selector(family, format, choices);
  for (const auto& [name, tensor] : tensors) {
    const auto split = splits.find(name);
    MXQ_RETURN_IF_ERROR(
        AboutTensor(selector.Add(tensor, split == splits.end() ? nullptr : &split->second), name));
  }
  for (const Patterns* patterns : {&choices.skip, &choices.only})
    std::ranges::move(patterns->Unused(), std::back_inserter(warnings));
  std::vector<Linear> linears = std::move(selector).Take();
  MXQ_RETURN_IF_ERROR(AssignFormats(choices.formats, family, linears, warnings));
  for (Linear& linear : linears) {
    if (linear.quantized()) linear.skipped = WhyNotInBlocks(linear);
  }
  return linears;
}

}  // namespace mxq::checkpoint
