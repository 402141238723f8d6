// What a quantize call learns about its tensor.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace mxq {

struct DirectionStatistics {
  // Blocks that held a NaN or an Inf, and so became all NaN. Always counted.
  uint64_t nonfinite_blocks = 0;

  // The error report, over finite blocks. All zero unless the spec asks for it.
  double sum_squares = 0;
  double sum_squared_error = 0;
  double max_abs_error = 0;
  uint64_t clipped_values = 0;  // Above the element type's largest after scaling.
  uint64_t flushed_values = 0;  // Nonzero, and became zero.

  double RelativeRmsError() const {
    return sum_squares > 0 ? std::sqrt(sum_squared_error / sum_squares) : 0;
  }

  DirectionStatistics& operator+=(const DirectionStatistics& other) {
    nonfinite_blocks += other.nonfinite_blocks;
    sum_squares += other.sum_squares;
    sum_squared_error += other.sum_squared_error;
    max_abs_error = std::max(max_abs_error, other.max_abs_error);
    clipped_values += other.clipped_values;
    flushed_values += other.flushed_values;
    return *this;
  }
};

struct Statistics {
  DirectionStatistics rowwise;
  DirectionStatistics colwise;
  // Groups on the device whose rows were negative or passed the tensor's, and so were cut short.
  uint64_t wrong_groups = 0;

  uint64_t nonfinite_blocks() const { return rowwise.nonfinite_blocks + colwise.nonfinite_blocks; }

  Statistics& operator+=(const Statistics& other) {
    rowwise += other.rowwise;
    colwise += other.colwise;
    wrong_groups += other.wrong_groups;
    return *this;
  }
};

}  // namespace mxq
