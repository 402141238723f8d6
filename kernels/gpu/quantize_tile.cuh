// The kernel of every quantize mode that is not plain, from one read of the input.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/fusions.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/tile_scales.cuh"

#ifndef X_AHEAD
#define X_AHEAD 32
#endif
#ifndef X_FUSED
#define X_FUSED 3
#endif
#ifndef X_PREFETCH
#define X_PREFETCH 1
#endif
#ifndef X_REPORT
#define X_REPORT 3
#endif
#ifndef X_ODD
#define X_ODD 3
#endif
#ifndef X_RUNS
#define X_RUNS false
#endif

namespace mxq::gpu {

// What a kernel is compiled for. Direction, layout, element type, rule and activation are data.
template <Dtype kType, typename Codec, FusedStep kStep, bool kAligned, typename Meter>
class TileQuantizer {
  static constexpr bool kMeasures = !std::is_same_v<Meter, NoMeter>;

 public:
  // Thread blocks on a multiprocessor: as many as have registers for their values.
  static constexpr int ResidentTiles() {
    const bool is_wide = kType == Dtype::kF32;
    if (kMeasures && !kAligned) return is_wide ? 1 : 2;
    if (is_wide) return kAligned ? 2 : 1;
    if (!kAligned) return X_ODD;
    if (kMeasures) return X_REPORT;
    const bool is_lean = kType == Dtype::kBf16 && std::is_base_of_v<InstructionCodec, Codec>;
    if (is_lean && kStep > FusedStep::kActivation) return X_FUSED;
    return is_lean ? 4 : 3;
  }

  // A row that starts anywhere is best read beside those that are a multiple of 8 away.
  MXQ_DEVICE TileQuantizer(const QuantizeArguments& arguments, const Tile& tile)
      : arguments_(arguments),
        tile_(tile),
        lane_(tile, !kAligned || arguments.transposes || X_RUNS) {}

  MXQ_DEVICE void Run() {
    __shared__ TileScales scales;
    __shared__ Board boards[2];
    __shared__ Tile tile;  // Meanwhile it takes no registers.
    if (threadIdx.x == 0) tile = tile_;
    alignas(16) __shared__ float lane_sums[kTileValues / kLaneRows];
    const bool has_rowwise = arguments_.rowwise.data != nullptr;
    const bool has_colwise = arguments_.colwise.data != nullptr;
    const bool has_dbias = arguments_.band_sums != nullptr;
    auto& sums =
        reinterpret_cast<Floats&>(lane_sums[lane_.down() * tile_.shape.cols() + lane_.col()]);

    if (lane_.warp_is_idle()) {
      if (has_dbias) sums = {};
      for (Board& board : boards) board.Post({});
    } else {
      Load(has_dbias, sums);
      const uint32_t least =
          arguments_.square_blocks ? LargestOfBlock<kType>(LargestOfColumns()) : 0;
      if (has_rowwise) boards[0].Post(QuantizeRows(least, scales));
      if (has_colwise) boards[1].Post(QuantizeColumns(least, scales));
    }
    __syncthreads();
    scales.Store(tile, arguments_);
    if (has_dbias) StoreBandSums(tile, lane_sums);
    if (arguments_.report_errors && has_rowwise) boards[0].AddTo(arguments_.rowwise.statistics);
    if (arguments_.report_errors && has_colwise) boards[1].AddTo(arguments_.colwise.statistics);
  }

 private:
  using Board = typename Meter::template Board<kTileThreads>;
  using Row = Values<kType>;
  using Reader = RowReader<kType, kAligned>;

  static MXQ_DEVICE void Accumulate(const Floats& values, Floats& sums) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) sums.at[i] += values.at[i];
  }

  // Fills `rows_`, and `shared_sums` with their column sums from before they were rounded.
  MXQ_DEVICE void Load(bool has_dbias, Floats& shared_sums) {
    Floats sums = {};
    if constexpr (kStep != FusedStep::kNone) {
      LoadFused(sums);
    } else {
      LoadPlain();
      if (has_dbias)
        lane_.ForEachStep([&](int step) { Accumulate(Widen<kType>(rows_[step]), sums); });
    }
    if (has_dbias) shared_sums = sums;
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
    constexpr int kFit = X_AHEAD * 2 * SizeOf(kType) / (sizeof(Inputs) / sizeof(Row) * sizeof(Row));
    constexpr int kAhead = kFit < kLaneRows ? kFit : kLaneRows;
    Inputs ahead[kAhead];
#pragma unroll
    for (int step = 0; step < kLaneRows; ++step) {
      if (step < kAhead) {
        ahead[step] = Inputs::Fetch(arguments_, Reader{lane_, step});
      } else if (kAligned && X_PREFETCH) {
        Inputs::Fetch(arguments_, RowReader<kType, kAligned, true>{lane_, step});
      }
    }
    lane_.ForEachStep([&](int step) {
      Floats results = ahead[step % kAhead].Apply(arguments_, lane_, step);
      if (step + kAhead < kLaneRows) {
        ahead[step % kAhead] = Inputs::Fetch(arguments_, Reader{lane_, step + kAhead});
      }
      // A weight that is not finite would spoil the zeros past the last column.
      if (!kAligned)
        results = EachValue([&](int i) { return i < lane_.cols() ? results.at[i] : 0; });
      rows_[step] = Narrow<kType>(results);
      Accumulate(results, sums);
    });
  }

  MXQ_DEVICE Row LargestOfColumns() const {
    Magnitudes<kType> largest;
    lane_.ForEachStep([&](int step) { largest.Raise(rows_[step]); });
#pragma unroll
    for (int lanes = kWarpLanes / 2; lanes >= kWarpLanes / 4; lanes /= 2) {
      if (lanes >= lane_.lanes_across()) largest.RaiseFromLane(lanes);
    }
    return largest.values;
  }

  MXQ_DEVICE Codes EncodeRow(int step, const Scales& scales, Meter& meter) const {
    const Floats floats = Widen<kType>(rows_[step]);
    const Codes codes = Encode<kType, Codec>(arguments_.matrix.format, floats, scales);
    if (kStep == FusedStep::kNone || arguments_.report_errors)
      meter.template Measure<Codec>(arguments_.matrix.format, floats, scales, codes);
    return codes;
  }

  MXQ_DEVICE void StoreRow(int step, const Codes& codes, uint8_t* data) const {
    codes.Store<kAligned>(lane_.Find(data, tile_.band.cols, step, lane_.tensor_col()),
                          lane_.ValuesIn<kAligned>(step));
  }

  // `least` is the fp32 bits of a magnitude that every block counts as having.
  MXQ_DEVICE Meter QuantizeRows(uint32_t least, TileScales& tile_scales) const {
    Meter meter;
    lane_.ForEachStep([&](int step) {
      const uint32_t scale = arguments_.formula(max(LargestOfBlock<kType>(rows_[step]), least));
      tile_scales.PutOfRow(tile_, lane_, step, scale);
      StoreRow(step, EncodeRow(step, Scales::Same(scale), meter), arguments_.rowwise.data);
    });
    return meter;
  }

  MXQ_DEVICE Meter QuantizeColumns(uint32_t least, TileScales& tile_scales) const {
    const Floats maxima = Widen<kType>(LargestOfColumns());
    Scales scales;
    Codes packed = {};
#pragma unroll
    for (int col = 0; col < kLaneValues; ++col) {
      scales.at[col] = arguments_.formula(max(__float_as_uint(maxima.at[col]), least));
      packed.word[col / 4] |= scales.at[col] << col % 4 * 8;
    }
    tile_scales.PutOfColumns(tile_, lane_, packed);
    uint8_t* const data = arguments_.colwise.data;
    Meter meter;
    if (arguments_.transposes) {
      StoreTransposed(scales, data, meter);
    } else if (data != arguments_.rowwise.data || arguments_.report_errors) {
      lane_.ForEachStep([&](int step) { StoreRow(step, EncodeRow(step, scales, meter), data); });
    }
    return meter;
  }

  MXQ_DEVICE void StoreTransposed(const Scales& scales, uint8_t* data, Meter& meter) const {
    Codes codes[kLaneRows];
#pragma unroll
    for (int step = 0; step < kLaneRows; ++step) codes[step] = EncodeRow(step, scales, meter);
    Transpose(codes);
    const int64_t stride = arguments_.matrix.rows;
    uint8_t* const first = data + lane_.tensor_col() * stride + lane_.tensor_row();
#pragma unroll
    for (int col = 0; col < kLaneValues; ++col) {
      codes[col].template Store<false>(first + col * stride,
                                       kAligned || col < lane_.cols() ? lane_.rows() : 0);
    }
  }

  MXQ_DEVICE void StoreBandSums(const Tile& tile, const float* lane_sums) const {
    const Band& band = tile.band;
    float* const to = arguments_.band_sums + tile.first_col +
                      int64_t{band.group.first_band + band.first_row / kBandRows} * band.cols;
    for (int col = threadIdx.x; col < min(tile.shape.cols(), tile.cols()); col += kTileThreads) {
      float sum = 0;
      for (int i = 0; i < tile.shape.threads_down(); ++i)
        sum += lane_sums[i * tile.shape.cols() + col];
      to[col] = sum;
    }
  }

  const QuantizeArguments& arguments_;
  const Tile& tile_;
  const Lane lane_;
  Row rows_[kLaneRows];
};

template <typename Quantizer>
__global__ void MXQ_OCCUPANCY(kTileThreads, Quantizer::ResidentTiles())
    QuantizeTileKernel(const QuantizeArguments arguments) {
  AwaitEarlierKernels();
  const Tile tile = Tile::Find(arguments.matrix, arguments.work);
  if (tile.band.group.rows > 0) Quantizer(arguments, tile).Run();
}

template <Dtype kType, typename Codec, FusedStep kStep, bool kAligned, typename Meter>
Error LaunchTiles(const QuantizeArguments& arguments, Stream stream) {
  return Enqueue(QuantizeTileKernel<TileQuantizer<kType, Codec, kStep, kAligned, Meter>>,
                 arguments.work.most_units, kTileThreads, stream, arguments);
}

// Fusions are many, so one kernel serves all that is rare with each: ragged rows, and a report.
template <FusedStep kStep>
Error LaunchFusedTiles(const QuantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    return arguments.matrix.aligned && !arguments.report_errors
               ? LaunchTiles<type.value, Codec, kStep, true, NoMeter>(arguments, stream)
               : LaunchTiles<type.value, IntegerCodec, kStep, false, ErrorMeter>(arguments, stream);
  });
}

}  // namespace mxq::gpu
