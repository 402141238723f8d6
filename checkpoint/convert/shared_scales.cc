#include "mxq/checkpoint/convert/shared_scales.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "mxq/base/shortage.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/kernels/format/float_scale.h"

namespace mxq::checkpoint {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;  // It stays in a core's own cache.

// Under a power of two, MXFP4's scales are e4m3 values, as far as those reach.
float PowerOfTwoScaleFor(float largest) {
  const float scale = F32FromBits((F32Bits(largest / 1024) + 0x7FFFFF) & kF32InfBits);
  return IsTensorScale(scale) ? scale : TensorScaleFor(largest);
}

class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  size_t Find(size_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  void Join(size_t a, size_t b) { parents_[Find(a)] = Find(b); }

 private:
  std::vector<size_t> parents_;
};

struct Matrix {
  const Linear* linear;
  const ModelTensor* tensor;
  std::vector<int64_t> shape;
  std::optional<int64_t> expert;  // In a tensor of fused ones.
};

std::vector<Matrix> ListMatrices(std::span<const Linear> linears, const ModelTensors& tensors,
                                 const ExpertSplits& splits) {
  std::vector<Matrix> matrices;
  std::map<std::string_view, int64_t> seen;
  for (const Linear& linear : linears) {
    if (!linear.quantized()) continue;
    const ModelTensor& tensor = tensors.at(linear.tensor);
    Matrix& matrix = matrices.emplace_back(Matrix{&linear, &tensor, tensor.stored.shape});
    if (const auto split = splits.find(linear.tensor); split != splits.end()) {
      matrix.shape = split->second->shape;
      const int64_t parts = std::ssize(split->second->modules) / tensor.stored.shape.front();
      matrix.expert = seen[linear.tensor]++ / parts;
    }
  }
  return matrices;
}

// A module that holds all experts has their downs too, which have another shape than their gates.
DisjointSets FindFused(const std::vector<Matrix>& matrices, const Family& family) {
  using Place = std::tuple<std::string, std::vector<std::string>, std::vector<int64_t>>;
  DisjointSets sets(matrices.size());
  std::map<Place, size_t> firsts;
  for (size_t i = 0; i < matrices.size(); ++i) {
    const ModuleName& name = matrices[i].linear->name;
    const auto join = [&](Place place) {
      sets.Join(i, firsts.try_emplace(std::move(place), i).first->second);
    };
    if (matrices[i].expert) join({matrices[i].linear->tensor, {}, {*matrices[i].expert}});
    for (const auto& [engine, support] : family.engines) {
      const auto modules = support.names.find(name.key);
      if (modules == support.names.end()) continue;
      for (const std::string& module : modules->second) {
        const bool holds_experts = std::ranges::count(module, '#') < std::ssize(name.numbers);
        join({NameOf(engine) + name.wrapping + module, name.numbers,
              holds_experts ? matrices[i].shape : std::vector<int64_t>()});
      }
    }
  }
  return sets;
}

View ValuesOf(const Matrix& matrix) {
  const ModelTensor& tensor = *matrix.tensor;
  View values = tensor.quantized ? tensor.quantized->Decoded(Dtype::kF32) : ViewOf(tensor.stored);
  if (!matrix.expert) return values;
  return SliceOf(values, *matrix.expert, {"", values.type, {values.shape[1], values.shape[2]}});
}

}  // namespace

void SharedScale::Add(const ModelTensor& tensor, View values) {
  for (int64_t at = 0; at < values.bytes; at += kPieceBytes)
    pieces_.push_back({members_.size(), at});
  members_.push_back(std::move(values));
  files_.push_back(tensor.stored.file);
  names_ += Quoted(tensor.stored.name);
  if (!tensor.quantized) return;
  for (const StoredTensor* part : quantized_.emplace_back(*tensor.quantized).tensors())
    files_.push_back(part->file);
}

absl::StatusOr<std::optional<float>> SharedScale::FindKept(bool inverted) const {
  if (quantized_.size() < members_.size()) return std::nullopt;
  std::optional<float> kept;
  for (const QuantizedWeight& weight : quantized_) {
    if (!weight.tensor_scales) return std::nullopt;
    MXQ_ASSIGN_OR_RETURN(const std::vector<float> scales, weight.ReadTensorScales());
    for (const float scale : scales) {
      if (!IsTensorScale(scale) || kept.value_or(scale) != scale) return std::nullopt;
      kept = scale;
    }
  }
  if (!kept || !inverted) return kept;
  // An inverse that is stored may not be the inverse of its inverse.
  MXQ_ASSIGN_OR_RETURN(const auto inverses, quantized_.front().ReadTensorScales(inverted));
  return inverses.front();
}

absl::StatusOr<float> SharedScale::Get(bool inverted) {
  MXQ_ASSIGN_OR_RETURN(const std::optional<float> kept, FindKept(inverted));
  if (kept) return *kept;
  std::vector<std::byte> buffer;
  for (size_t piece = begun_++; piece < pieces_.size(); piece = begun_++) {
    const absl::StatusOr<float> largest =
        ReportingShortage([&] { return ReadLargest(pieces_[piece], buffer); });
    const std::lock_guard lock(mutex_);
    status_.Update(largest.status());
    largest_ = std::max(largest_, largest.value_or(0));
    if (++ended_ == pieces_.size() || !status_.ok()) changed_.notify_all();
    if (!status_.ok()) break;
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return ended_ == pieces_.size() || !status_.ok(); });
  MXQ_RETURN_IF_ERROR(status_);
  const bool is_mxfp4 = std::ranges::count(quantized_, Format::kMxfp4, &QuantizedWeight::format) ==
                        std::ssize(members_);
  const float scale = is_mxfp4 ? PowerOfTwoScaleFor(largest_) : TensorScaleFor(largest_);
  return inverted ? 1 / scale : scale;
}

absl::StatusOr<float> SharedScale::ReadLargest(const Piece& piece,
                                               std::vector<std::byte>& buffer) const {
  const View& values = members_[piece.member];
  buffer.resize(std::min(kPieceBytes, values.bytes - piece.at));
  MXQ_RETURN_IF_ERROR(values.read(piece.at, buffer));
  return LargestFiniteIn(*AsDtype(values.type), buffer);
}

SharedScales ShareScales(std::span<const Linear> linears, const ModelTensors& tensors,
                         const ExpertSplits& splits, const Family& family) {
  const std::vector<Matrix> matrices = ListMatrices(linears, tensors, splits);
  DisjointSets sets = FindFused(matrices, family);
  std::vector<std::shared_ptr<SharedScale>> of_sets(matrices.size());
  SharedScales scales;
  for (size_t i = 0; i < matrices.size(); ++i) {
    std::shared_ptr<SharedScale>& scale = of_sets[sets.Find(i)];
    if (!scale) scale = std::make_shared<SharedScale>();
    const Matrix& matrix = matrices[i];
    const bool repeats_expert =
        i > 0 && matrices[i - 1].tensor == matrix.tensor && matrices[i - 1].expert == matrix.expert;
    if (!repeats_expert) scale->Add(*matrix.tensor, ValuesOf(matrix));
    scales[matrix.linear->tensor].push_back(scale);
  }
  return scales;
}

}  // namespace mxq::checkpoint
