#include "mxq/checkpoint/convert/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/selection/fused_sets.h"
#include "mxq/kernels/format/float_scale.h"

namespace mxq::checkpoint {
namespace {

constexpr char kMeanSquares[] = "mean_squares";

// Each channel is taken to have seen this many more tokens, of its block's mean strength. So a few
// tokens cannot make a channel look unused, and many leave it as it was measured.
constexpr float kPriorTokens = 4;

absl::StatusOr<std::vector<float>> ReadMeasures(const StoredTensor& tensor, int64_t first,
                                                int64_t count) {
  std::vector<float> values(count);
  MXQ_RETURN_IF_ERROR(
      tensor.Read(first * SizeOf(Dtype::kF32), std::as_writable_bytes(std::span(values))));
  if (std::ranges::all_of(values, [](float each) { return std::isfinite(each) && each >= 0; }))
    return values;
  return InvalidArgument("%s in %s has a value that is negative or not finite", Quoted(tensor.name),
                         Quoted(tensor.file->path().native()));
}

void AddPrior(float tokens, int64_t block_cols, std::span<float> mean_squares) {
  for (size_t first = 0; first < mean_squares.size(); first += block_cols) {
    const std::span block = mean_squares.subspan(first, block_cols);
    const float mean =
        std::accumulate(block.begin(), block.end(), 0.0F) / static_cast<float>(block_cols);
    for (float& each : block)
      each = tokens > 0 && mean > 0 ? each + mean * (kPriorTokens / tokens) : 1;
  }
}

absl::Status CheckModel(const Safetensors& statistics, const ModelTensors& tensors) {
  const auto text = statistics.metadata.find(kCalibrationKey);
  if (text == statistics.metadata.end()) return InvalidArgument("it is not from `mxq calibrate`");
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text->second));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kCalibrationVersion));
  MXQ_ASSIGN_OR_RETURN(const std::string fingerprint, FingerprintOf(tensors));
  if (Member(json, "model") == fingerprint) return absl::OkStatus();
  return InvalidArgument(
      "these are the statistics of another model; run `mxq calibrate` on this one");
}

}  // namespace

absl::StatusOr<Calibration> Calibration::Open(const Path& path, const ModelTensors& tensors) {
  MXQ_ASSIGN_OR_RETURN(Safetensors statistics, OpenSafetensors(path));
  MXQ_RETURN_IF_ERROR(WithContext(CheckModel(statistics, tensors), Quoted(path.native())));
  return Calibration(std::move(statistics));
}

bool Calibration::Covers(const std::string& tensor) const {
  return statistics_.tensors.contains(absl::StrCat(tensor, ".", kMeanSquares));
}

absl::StatusOr<View> Calibration::ColumnWeights(const Linear& linear, int64_t groups) const {
  MXQ_ASSIGN_OR_RETURN(const StoredTensor mean_squares, Find(linear.tensor, kMeanSquares));
  MXQ_ASSIGN_OR_RETURN(std::vector<float> tokens, ReadAll(linear.tensor, "tokens"));
  const int64_t cols = linear.shape.back();
  const int64_t row_bytes = cols * SizeOf(Dtype::kF32);
  const int64_t experts = std::ssize(tokens);
  if (mean_squares.bytes != experts * row_bytes || groups % experts != 0) {
    return InvalidArgument("%s in %s is %s; expected %d values for each expert",
                           Quoted(mean_squares.name), Quoted(file()->path().native()),
                           mean_squares.TypeAndShape(), cols);
  }
  const auto read = [=, tokens = std::move(tokens), block = BlockFormatOf(linear.format).block](
                        int64_t at, std::span<std::byte> into) {
    while (!into.empty()) {
      const int64_t expert = at / row_bytes / (groups / experts);
      MXQ_ASSIGN_OR_RETURN(std::vector<float> row, ReadMeasures(mean_squares, expert * cols, cols));
      AddPrior(tokens[expert], block.cols, row);
      const int64_t count = std::min(row_bytes - at % row_bytes, std::ssize(into));
      std::ranges::copy(std::as_bytes(std::span(row)).subspan(at % row_bytes, count), into.begin());
      at += count;
      into = into.subspan(count);
    }
    return absl::OkStatus();
  };
  return View{{mean_squares.name, StoredType::kF32, {groups, cols}}, groups * row_bytes, read};
}

absl::StatusOr<InputScales> Calibration::FindInputScales(std::span<const Linear> linears,
                                                         const Family& family) const {
  InputScales scales;
  for (const FusedSet& set : FindFusedSets(linears, family, Bond::kInputScale)) {
    const Linear& first = linears[set.front()];
    if (first.format != Format::kNvfp4) continue;
    InputScales of_set;
    std::optional<float> largest;
    for (const size_t i : set) {
      const std::string& tensor = linears[i].tensor;
      if (!of_set.try_emplace(tensor).second || !Covers(tensor)) continue;
      MXQ_ASSIGN_OR_RETURN(const std::vector<float> each, ReadAll(tensor, "largest"));
      largest = std::max(largest.value_or(0), std::ranges::max(each));
    }
    if (!largest) {
      return InvalidArgument(
          "the calibration's text gave %s no input, so its activations have no scale; "
          "--weights-only needs none, and --skip would copy it",
          Quoted(first.module));
    }
    for (auto& [tensor, scale] : of_set) scale = TensorScaleFor(*largest);
    scales.merge(of_set);
  }
  return scales;
}

absl::StatusOr<double> Calibration::SensitivityOf(const std::string& tensor) const {
  if (!Covers(tensor)) return 0;
  MXQ_ASSIGN_OR_RETURN(const std::vector<float> each, ReadAll(tensor, "sensitivity"));
  return std::accumulate(each.begin(), each.end(), 0.0);
}

absl::StatusOr<StoredTensor> Calibration::Find(const std::string& tensor, const char* what) const {
  const auto found = statistics_.tensors.find(absl::StrCat(tensor, ".", what));
  if (found != statistics_.tensors.end() && found->second.type == StoredType::kF32 &&
      found->second.bytes > 0) {
    return found->second;
  }
  return InvalidArgument("%s has no %s in F32 for %s", Quoted(file()->path().native()), what,
                         Quoted(tensor));
}

absl::StatusOr<std::vector<float>> Calibration::ReadAll(const std::string& tensor,
                                                        const char* what) const {
  MXQ_ASSIGN_OR_RETURN(const StoredTensor stored, Find(tensor, what));
  return ReadMeasures(stored, 0, stored.bytes / SizeOf(Dtype::kF32));
}

}  // namespace mxq::checkpoint
