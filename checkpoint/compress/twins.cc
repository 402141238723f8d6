#include "mxq/checkpoint/compress/twins.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <tuple>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

// Smaller tensors are not worth the reads.
constexpr int64_t kLeastTwinBytes = 4096;

// Of its start, its middle and its end.
absl::StatusOr<std::string> SampleOf(const StoredTensor& tensor) {
  constexpr int64_t kWidestValue = 8;
  std::array<std::byte, 256> sample;
  const int64_t last = tensor.bytes - std::ssize(sample);
  RunningChecksum checksum;
  for (const int64_t at : {int64_t{0}, last / 2, last}) {
    MXQ_RETURN_IF_ERROR(tensor.Read(at / kWidestValue * kWidestValue, sample));
    checksum.Add(sample);
  }
  return checksum.text();
}

absl::StatusOr<bool> HaveSameBytes(const StoredTensor& one, const StoredTensor& other) {
  std::vector<std::byte> ones(std::min<int64_t>(one.bytes, 1 << 20));
  std::vector<std::byte> others(ones.size());
  for (int64_t at = 0; at < one.bytes; at += std::ssize(ones)) {
    ones.resize(std::min(std::ssize(ones), one.bytes - at));
    others.resize(ones.size());
    MXQ_RETURN_IF_ERROR(one.Read(at, ones));
    MXQ_RETURN_IF_ERROR(other.Read(at, others));
    if (std::memcmp(ones.data(), others.data(), ones.size()) != 0) return false;
  }
  return true;
}

// Each is compared with one other at most, so that the time stays linear.
absl::Status FindAmong(const std::vector<size_t>& alike, std::span<CompressedTensor> tensors) {
  std::map<std::string, size_t> first_with;
  for (const size_t index : alike) {
    const StoredTensor& tensor = tensors[index].original;
    MXQ_ASSIGN_OR_RETURN(const std::string sample, SampleOf(tensor));
    const size_t first = first_with.try_emplace(sample, index).first->second;
    if (first == index) continue;
    MXQ_ASSIGN_OR_RETURN(const bool is_twin, HaveSameBytes(tensors[first].original, tensor));
    if (is_twin) tensors[index].same_as = first;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FindTwins(std::span<CompressedTensor> tensors, std::span<const Treatment> treatments) {
  std::map<std::tuple<StoredType, int64_t, std::optional<ChunkEncoding>>, std::vector<size_t>>
      kinds;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const StoredTensor& tensor = tensors[i].original;
    tensors[i].same_as = std::nullopt;
    if (tensor.bytes < kLeastTwinBytes) continue;
    kinds[{tensor.type, tensor.bytes, treatments[i].rounding}].push_back(i);
  }
  for (const auto& [kind, alike] : kinds) {
    if (alike.size() > 1) MXQ_RETURN_IF_ERROR(FindAmong(alike, tensors));
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
