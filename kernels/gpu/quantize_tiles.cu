// Every quantize mode that is not plain, from one read of the input.

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/activation.cuh"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {
namespace {

// What a kernel is compiled for. Direction, layout, element type, rule and activation are data.
template <Dtype kTypeArg, typename CodecArg, FusedStep kStepArg, bool kAlignedArg,
          typename MeterArg>
struct Variant {
  static constexpr Dtype kType = kTypeArg;
  static constexpr FusedStep kStep = kStepArg;
  static constexpr bool kAligned = kAlignedArg;
  using Codec = CodecArg;
  using Meter = MeterArg;
  using Row = Values<kType>;
  using Rows = Row[kLaneRows];

  // Thread blocks on a multiprocessor: as many as have registers for their values.
  static constexpr bool kRoomy = kType == Dtype::kF32 || kStep == FusedStep::kBackward;
  static constexpr bool kLean = kType == Dtype::kBf16 && std::is_base_of_v<InstructionCodec, Codec>;
  static constexpr int kResidentTiles =
      kAligned ? (kRoomy ? 2 : 3 + kLean) : (kType == Dtype::kF32 ? 1 : 2);
};

// The column sums of each thread's eight rows.
struct LaneSums {
  alignas(16) Floats at[kBandRows / kLaneRows][kTileCols / kLaneValues];
};

template <typename V>
MXQ_DEVICE typename V::Row LoadRow(const Tile& tile, const Input& input, int row) {
  return V::Row::template Load<V::kAligned>(tile.Find<Stored<V::kType>>(input, row),
                                            tile.ValuesIn(row));
}

MXQ_DEVICE void Accumulate(const Floats& values, Floats& sums) {
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) sums.at[i] += values.at[i];
}

// Applies any activation to `rows`, and gives their column sums from before they were rounded.
template <typename V>
MXQ_DEVICE Floats Transform(const QuantizeArguments& arguments, const Tile& tile,
                            typename V::Rows& rows) {
  // The second input comes a few rows at a time, to leave registers for more tiles.
  constexpr int kBatch = kLaneRows / 2;
  typename V::Row second[kBatch];
  Floats sums = {};
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    Floats values = Widen<V::kType>(rows[row]);
    if constexpr (V::kStep == FusedStep::kBackward) {
      if (row == 0) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i)
          second[i] = LoadRow<V>(tile, arguments.activation_input, i);
      }
      const Floats inputs = Widen<V::kType>(second[row % kBatch]);
      if (row + kBatch < kLaneRows) {
        second[row % kBatch] = LoadRow<V>(tile, arguments.activation_input, row + kBatch);
      }
      values = Backward(arguments.activation, values, inputs);
    } else if constexpr (V::kStep == FusedStep::kActivation) {
      values = Forward(arguments.activation, values);
    }
    if constexpr (V::kStep != FusedStep::kNone) rows[row] = Narrow<V::kType>(values);
    Accumulate(values, sums);
  }
  return sums;
}

template <typename V>
MXQ_DEVICE void EncodeRow(const QuantizeArguments& arguments, const Tile& tile, int row,
                          const typename V::Row& values, const Scales& scales, uint8_t* data,
                          typename V::Meter& meter) {
  const Floats floats = Widen<V::kType>(values);
  const Codes codes = Encode<V::kType, typename V::Codec>(arguments.matrix.format, floats, scales);
  codes.Store<V::kAligned>(data + tile.IndexOf(row), tile.ValuesIn(row));
  meter.template Measure<typename V::Codec>(arguments.matrix.format, floats, scales, codes);
}

template <typename V>
MXQ_DEVICE void QuantizeRows(const QuantizeArguments& arguments, const Tile& tile,
                             const typename V::Rows& rows, TileScales<false>& tile_scales) {
  typename V::Meter meter;
  TileScales<false>::OfLane packed = {};
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    const uint32_t scale = arguments.formula(LargestOfBlock<V::kType>(rows[row]));
    packed.word[row / 4] |= scale << row % 4 * 8;
    EncodeRow<V>(arguments, tile, row, rows[row], Scales::Same(scale), arguments.rowwise.data,
                 meter);
  }
  tile_scales.Put(packed);
  meter.template AddTo<kTileThreads>(arguments.rowwise.statistics);
}

template <typename V>
MXQ_DEVICE void QuantizeColumns(const QuantizeArguments& arguments, const Tile& tile,
                                const typename V::Rows& rows, TileScales<true>& tile_scales) {
  Magnitudes<V::kType> largest;
#pragma unroll
  for (const auto& row : rows) largest.Raise(row);
#pragma unroll
  for (int lanes = kLanesAcross; lanes < kWarpLanes; lanes *= 2) largest.RaiseFromLane(lanes);

  const Floats maxima = Widen<V::kType>(largest.values);
  Scales scales;
  TileScales<true>::OfLane packed = {};
#pragma unroll
  for (int col = 0; col < kLaneValues; ++col) {
    scales.at[col] = arguments.formula(__float_as_uint(maxima.at[col]));
    packed.word[col / 4] |= scales.at[col] << col % 4 * 8;
  }
  tile_scales.Put(packed);

  typename V::Meter meter;
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    EncodeRow<V>(arguments, tile, row, rows[row], scales, arguments.colwise.data, meter);
  }
  meter.template AddTo<kTileThreads>(arguments.colwise.statistics);
}

template <bool kColwise>
MXQ_DEVICE void StoreScales(const Tile& tile, const TileScales<kColwise>& scales,
                            const QuantizedParts& out) {
  scales.ForEach(tile, [&](uint8_t scale, int64_t offset) {
    out.scales[offset] = scale;
    CountIfNonfinite(scale, out.statistics);
  });
}

MXQ_DEVICE void StoreBandSums(const QuantizeArguments& arguments, const Tile& tile,
                              const LaneSums& sums) {
  const int col = tile.first_col + threadIdx.x;
  if (threadIdx.x >= kTileCols || col >= arguments.matrix.cols) return;
  float sum = 0;
#pragma unroll
  for (const auto& lanes : sums.at)
    sum += lanes[threadIdx.x / kLaneValues].at[threadIdx.x % kLaneValues];
  arguments.band_sums[tile.band_index * arguments.matrix.cols + col] = sum;
}

template <typename V>
__global__ void MXQ_OCCUPANCY(kTileThreads, V::kResidentTiles)
    QuantizeKernel(const QuantizeArguments arguments) {
  __shared__ TileScales<false> rowwise_scales;
  __shared__ TileScales<true> colwise_scales;
  __shared__ LaneSums lane_sums;
  const bool rowwise = arguments.rowwise.data != nullptr;
  const bool colwise = arguments.colwise.data != nullptr;
  const bool dbias = arguments.band_sums != nullptr;
  AwaitEarlierKernels();
  const Tile tile(arguments.matrix, arguments.bands);

  // Past an edge these are zeros, which give the zero scales that padding holds.
  typename V::Rows rows;
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) rows[row] = LoadRow<V>(tile, arguments.values, row);

  if (V::kStep != FusedStep::kNone || dbias) {
    lane_sums.at[Lane::first_row() / kLaneRows][Lane::first_col() / kLaneValues] =
        Transform<V>(arguments, tile, rows);
  }
  if (rowwise) QuantizeRows<V>(arguments, tile, rows, rowwise_scales);
  if (colwise) QuantizeColumns<V>(arguments, tile, rows, colwise_scales);

  __syncthreads();
  if (rowwise) StoreScales(tile, rowwise_scales, arguments.rowwise);
  if (colwise) StoreScales(tile, colwise_scales, arguments.colwise);
  if (dbias) StoreBandSums(arguments, tile, lane_sums);
}

// A report is bound by arithmetic, so it has no variant for aligned rows.
template <Dtype kType, typename Codec, FusedStep kStep>
auto KernelFor(const QuantizeArguments& arguments) {
  if (arguments.report_errors)
    return QuantizeKernel<Variant<kType, Codec, kStep, false, ErrorMeter>>;
  return arguments.matrix.aligned ? QuantizeKernel<Variant<kType, Codec, kStep, true, NoMeter>>
                                  : QuantizeKernel<Variant<kType, Codec, kStep, false, NoMeter>>;
}

}  // namespace

Error QuantizeTiles(const QuantizeArguments& arguments, Stream stream) {
  const auto kernel = Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    switch (arguments.step) {
      case FusedStep::kActivation:
        return KernelFor<type.value, Codec, FusedStep::kActivation>(arguments);
      case FusedStep::kBackward:
        return KernelFor<type.value, Codec, FusedStep::kBackward>(arguments);
      default:
        return KernelFor<type.value, Codec, FusedStep::kNone>(arguments);
    }
  });
  return Enqueue(kernel, arguments.bands.count * TilesPerBand(arguments.matrix, arguments.bands),
                 kTileThreads, stream, arguments);
}

}  // namespace mxq::gpu
