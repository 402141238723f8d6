// The first half of every tile kernel: from a tile's inputs to the values that are to be quantized.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/fusions.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {

struct Nothing {};

// Whether a fusion's second runs wait in shared memory, so that all of them are in flight at once.
// That pays only with a third input.
constexpr bool Parks(Dtype dtype, FusedStep step, bool aligned) {
  using enum FusedStep;
  return (step == kPairedBackward || step == kGatedBackward || step == kOssBackward) && aligned &&
         dtype != Dtype::kF32;
}

// `More` is what else the kernel shares. In a second variable, that would cost each thread a
// register for its address.
template <Dtype kType, FusedStep kStep, bool kAligned, typename More>
class TileLoader {
 protected:
  using Row = Values<kType>;

  static constexpr bool kIsPaired = kStep == FusedStep::kPairedBackward;
  static constexpr bool kHasSecond = kStep > FusedStep::kActivation;
  static constexpr bool kParks = Parks(kType, kStep, kAligned);

  MXQ_DEVICE TileLoader(const QuantizeArguments& arguments, const Tile& tile, bool keeps_runs)
      : arguments_(arguments), tile_(tile), lane_(tile, keeps_runs) {}

  // Fills `rows_`, and for dbias, shares their column sums from before they were rounded.
  MXQ_DEVICE void Load() {
    Floats sums = {};
    if constexpr (kStep != FusedStep::kNone) {
      LoadFused(sums);
    } else {
      LoadPlain();
      if (has_dbias())
        lane_.ForEachStep([&](int step) { Accumulate(Widen<kType>(rows_[step]), sums); });
    }
    if (has_dbias()) shared_sums() = sums;
  }

  // In its place, for an idle warp.
  MXQ_DEVICE void LoadNothing() const {
    if (has_dbias()) shared_sums() = {};
  }

  // Of a paired backward.
  MXQ_DEVICE void MoveToSecondHalf() {
    lane_.MoveRight(HalfCols(arguments_));
    lane_.ForEachStep([&](int step) { rows_[step] = shared().parked[step][threadIdx.x]; });
  }

  // After a barrier.
  MXQ_DEVICE void StoreBandSums(const Tile& tile) const {
    if (!has_dbias()) return;
    const Band& band = tile.band;
    float* const to = arguments_.band_sums + tile.first_col +
                      int64_t{band.group.first_band + band.first_row / kBandRows} * band.cols;
    for (int col = threadIdx.x; col < tile.cols; col += kTileThreads) {
      float sum = 0;
      for (int i = 0; i < tile.shape.threads_down(); ++i)
        sum += shared().lane_sums[i * tile.shape.cols() + col];
      to[col] = sum;
    }
  }

  struct Shared : More {
    std::conditional_t<kParks, Row[kLaneRows][kTileThreads], Nothing> parked;
    alignas(16) float lane_sums[kIsPaired ? 1 : kTileValues / kLaneRows];
  };

  static MXQ_DEVICE Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  const QuantizeArguments& arguments_;
  const Tile& tile_;
  Lane lane_;
  Row rows_[kLaneRows];

 private:
  using Reader = RowReader<kType, kAligned>;

  MXQ_DEVICE bool has_dbias() const { return !kIsPaired && arguments_.band_sums != nullptr; }

  MXQ_DEVICE Floats& shared_sums() const {
    return reinterpret_cast<Floats&>(
        shared().lane_sums[lane_.down() * tile_.shape.cols() + lane_.col()]);
  }

  static MXQ_DEVICE void Accumulate(const Floats& values, Floats& sums) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) sums.at[i] += values.at[i];
  }

  MXQ_DEVICE void LoadPlain() {
    if (!kAligned && lane_.rows() >= kLaneRows && lane_.cols() >= kLaneValues) {
#pragma unroll
      for (int step = 0; step < kLaneRows; ++step) {
        rows_[step] =
            Row::LoadWhole(Reader{lane_, step}.Find(arguments_.values, lane_.tensor_col()));
      }
      return;
    }
#pragma unroll
    for (int step = 0; step < kLaneRows; ++step)
      rows_[step] = Reader{lane_, step}.Read(arguments_.values);
  }

  // Only a few rows of the inputs are in registers at a time, to leave room for more tiles.
  MXQ_DEVICE void LoadFused(Floats& sums) {
    using Inputs = Fused<kStep, kType, kAligned>;
    constexpr int kRowBytes = sizeof(Row);
    constexpr int kRuns = int{sizeof(Inputs)} / kRowBytes + (kHasSecond && !kParks ? 1 : 0);
    constexpr int kAhead = 8 / kRuns;
    Inputs ahead[kAhead];
    Row seconds[kAhead];
    const auto fetch = [&](int step) {
      ahead[step % kAhead] = Inputs::Fetch(arguments_, Reader{lane_, step});
      if constexpr (kHasSecond && !kParks)
        seconds[step % kAhead] = Reader{lane_, step}.Read(Inputs::Second(arguments_, lane_));
    };
    const auto second = [&](int step) -> Row& {
      if constexpr (kParks) return shared().parked[step][threadIdx.x];
      return seconds[step % kAhead];
    };
#pragma unroll
    for (int step = 0; step < kLaneRows; ++step) {
      if (step < kAhead) fetch(step);
      if constexpr (kParks)
        Reader{lane_, step}.StartCopy(Inputs::Second(arguments_, lane_), second(step));
    }
    if (kParks) AwaitCopies();
    lane_.ForEachStep([&](int step) {
      Floats results = ahead[step % kAhead].Apply(arguments_, lane_, step, second(step));
      if (step + kAhead < kLaneRows) fetch(step + kAhead);
      // A weight that is not finite would spoil the zeros past the last column.
      if (!kAligned)
        results = EachValue([&](int i) { return i < lane_.cols() ? results.at[i] : 0; });
      rows_[step] = Narrow<kType>(results);
      if (has_dbias()) Accumulate(results, sums);
    });
  }
};

template <typename Quantizer>
__global__ void MXQ_OCCUPANCY(kTileThreads, Quantizer::ResidentTiles())
    QuantizeTileKernel(const QuantizeArguments arguments) {
  AwaitEarlierKernels();
  if (arguments.work.table.Lacks(blockIdx.x)) return;
  const Tile tile = Tile::Find(arguments.matrix, arguments.work);
  Quantizer(arguments, tile).Run();
}

}  // namespace mxq::gpu
