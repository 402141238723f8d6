// Which bytes of a pool are free.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace mxq {

// Ranges start at multiples of this, if their sizes are such multiples.
inline constexpr int64_t kPoolAlignment = 256;

// Gives the lowest gap that fits, which keeps a lightly used pool's working set small.
class FreeRanges {
 public:
  explicit FreeRanges(int64_t capacity) : gaps_{{0, capacity}} {}

  // The offset of a range of `bytes`, which is more than zero. It ends no later than `ceiling`.
  std::optional<int64_t> Take(int64_t bytes, int64_t ceiling = INT64_MAX);
  // The highest such range instead, if that starts no earlier than `floor`.
  std::optional<int64_t> TakeHighest(int64_t bytes, int64_t floor);
  void Return(int64_t offset, int64_t bytes);

  int64_t taken_bytes() const { return taken_bytes_; }
  const std::map<int64_t, int64_t>& gaps() const { return gaps_; }
  int64_t LargestGap() const;

 private:
  int64_t Cut(int64_t gap_begin, int64_t offset, int64_t bytes);

  std::map<int64_t, int64_t> gaps_;  // Begin to end. No two touch.
  int64_t taken_bytes_ = 0;
};

}  // namespace mxq
