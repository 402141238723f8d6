#include "mxq/kernels/pipeline/free_ranges.h"

#include <algorithm>
#include <iterator>

namespace mxq {

std::optional<int64_t> FreeRanges::Take(int64_t bytes) {
  const auto gap = std::ranges::find_if(gaps_, [bytes](const auto& candidate) {
    return candidate.second - candidate.first >= bytes;
  });
  if (gap == gaps_.end()) return std::nullopt;
  const auto [begin, end] = *gap;
  gaps_.erase(gap);
  if (begin + bytes < end) gaps_[begin + bytes] = end;
  taken_bytes_ += bytes;
  return begin;
}

void FreeRanges::Return(int64_t offset, int64_t bytes) {
  taken_bytes_ -= bytes;
  int64_t end = offset + bytes;
  if (const auto after = gaps_.extract(end)) end = after.mapped();
  const auto next = gaps_.lower_bound(offset);
  const bool joins = next != gaps_.begin() && std::prev(next)->second == offset;
  gaps_[joins ? std::prev(next)->first : offset] = end;
}

int64_t FreeRanges::LargestGap() const {
  int64_t largest = 0;
  for (const auto& [begin, end] : gaps_) largest = std::max(largest, end - begin);
  return largest;
}

}  // namespace mxq
