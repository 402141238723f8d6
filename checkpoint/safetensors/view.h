// Tensors to read: as a file holds them, or worked out on the way.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "mxq/checkpoint/safetensors/tensor.h"

namespace mxq::checkpoint {

// Threads may share a View.
struct View : TensorHeader {
  int64_t bytes = 0;
  std::function<absl::Status(int64_t at, std::span<std::byte> into)> read;
  // If so, `read` takes only whole values, and is fastest on many whole rows at once.
  bool computed = false;
};

View ViewOf(const StoredTensor& tensor);

// As F32, in one dimension.
View ViewOfFloats(std::vector<float> values);

// The `index`th of the equal runs of `whole` that have the type and shape of `part`.
View SliceOf(const View& whole, int64_t index, const TensorHeader& part);

// Transposed reads whole columns, so this bounds its memory.
inline constexpr int64_t kMaxTransposedRows = int64_t{1} << 20;

// Matrices [E, K, N] with values of 1, 2 or 4 bytes, as [E, N, K]. With `interleaved` 2, each
// matrix's even columns come first, and then its odd ones.
View Transposed(const View& matrices, int64_t interleaved = 1);

}  // namespace mxq::checkpoint
