#include "mxq/engine/memory/free_ranges.h"

#include <algorithm>
#include <iterator>
#include <ranges>

namespace mxq {

std::optional<int64_t> FreeRanges::Take(int64_t bytes, int64_t ceiling) {
  for (const auto& [begin, end] : gaps_) {
    if (std::min(end, ceiling) - begin >= bytes) return Cut(begin, begin, bytes);
  }
  return std::nullopt;
}

std::optional<int64_t> FreeRanges::TakeHighest(int64_t bytes, int64_t floor) {
  for (const auto& [begin, end] : std::views::reverse(gaps_)) {
    if (end - std::max(begin, floor) >= bytes) return Cut(begin, end - bytes, bytes);
  }
  return std::nullopt;
}

int64_t FreeRanges::Cut(int64_t gap_begin, int64_t offset, int64_t bytes) {
  const int64_t gap_end = gaps_.extract(gap_begin).mapped();
  if (gap_begin < offset) gaps_[gap_begin] = offset;
  if (offset + bytes < gap_end) gaps_[offset + bytes] = gap_end;
  taken_bytes_ += bytes;
  return offset;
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
