#include "mxq/checkpoint/inspect/compare.h"

#include <algorithm>
#include <cstring>

#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/floats.h"

namespace mxq::checkpoint {
namespace {

// A difference in NaN or Inf leaves its run out of the error, as a block is left out when
// quantized.
constexpr int64_t kRunValues = BlockFormatOf(Format::kMxfp8).block.cols;

Statistics MeasureAll(StoredType original_type, const std::byte* originals, StoredType type,
                      const std::byte* values, int64_t count) {
  Statistics statistics;
  for (int64_t i = 0; i < count; i += kRunValues) {
    const size_t size = std::min<int64_t>(kRunValues, count - i);
    float before[kRunValues];
    float after[kRunValues];
    Widen(original_type, originals + i * WidthOf(original_type), {before, size});
    Widen(type, values + i * WidthOf(type), {after, size});
    statistics.rowwise += MeasureError({before, size}, {after, size});
  }
  return statistics;
}

}  // namespace

absl::StatusOr<Consumer> CompareWith(const View& original, const TensorHeader& held) {
  const bool floats = CanWiden(original.type) && CanWiden(held.type);
  if (original.shape != held.shape || (!floats && original.type != held.type)) {
    return InvalidArgument("it is %s, but the original is %s", held.TypeAndShape(),
                           original.TypeAndShape());
  }
  return [original, type = held.type, floats](
             Worker& worker, int64_t at,
             std::span<const std::byte> bytes) -> absl::StatusOr<Statistics> {
    const int64_t count = std::ssize(bytes) / WidthOf(type);
    const int64_t width = WidthOf(original.type);
    const std::span originals = worker.Borrow(Worker::Buffer::kOriginal, count * width);
    MXQ_RETURN_IF_ERROR(original.read(at / WidthOf(type) * width, originals));
    if (floats) return MeasureAll(original.type, originals.data(), type, bytes.data(), count);
    if (std::memcmp(originals.data(), bytes.data(), bytes.size()) == 0) return Statistics();
    return InvalidArgument("it differs from the original, and is %s", NameOf(type));
  };
}

}  // namespace mxq::checkpoint
