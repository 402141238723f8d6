// The kernel of every quantize mode that is not plain, from one read of the input.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/fusions.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/tile_codes.cuh"
#include "mxq/kernels/gpu/tile_columns.cuh"
#include "mxq/kernels/gpu/tile_scales.cuh"

namespace mxq::gpu {

// What a kernel is compiled for. Direction, layout, element type, rule and activation are data.
template <Dtype kType, typename Codec, FusedStep kStep, bool kAligned, typename Meter>
class TileQuantizer {
  static constexpr bool kMeasures = !std::is_same_v<Meter, NoMeter>;
  static constexpr bool kIsPaired = kStep == FusedStep::kPairedBackward;
  static constexpr bool kHasSecond = kStep > FusedStep::kActivation;
  // Whether a fusion's second runs wait in shared memory, so that all of them are in flight at
  // once. That pays only with a third input.
  static constexpr bool kParks =
      (kIsPaired || kStep == FusedStep::kGatedBackward || kStep == FusedStep::kOssBackward) &&
      kAligned && kType != Dtype::kF32;
  static constexpr bool kGathersColumns = kAligned && !kParks;  // The others have no room.
  static constexpr bool kHasInstructions = std::is_base_of_v<InstructionCodec, Codec>;

 public:
  // Thread blocks on a multiprocessor: as many as have registers for their values.
  static constexpr int ResidentTiles() {
    if (kType == Dtype::kF32) return kAligned ? 2 : 1;
    if (kMeasures) return kAligned ? 3 : 2;
    const bool is_lean = kAligned && kType == Dtype::kBf16 && kHasInstructions;
    return is_lean && !kHasSecond ? 4 : 3;
  }

  // A row that starts anywhere is best read beside those that are a multiple of 8 away.
  MXQ_DEVICE TileQuantizer(const QuantizeArguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile), lane_(tile, !kAligned || arguments.transposes) {}

  MXQ_DEVICE void Run() {
    if (threadIdx.x == 0) shared().tile = tile_;
    if (lane_.warp_is_idle()) {
      if (has_dbias()) shared_sums() = {};
      for (Board& board : shared().boards) board.Post({});
    } else {
      Load();
      QuantizeHalves();
    }
    AdmitNextKernel();
    __syncthreads();
    Finish();
  }

 private:
  using Board = typename Meter::template Board<kTileThreads>;
  using Row = Values<kType>;
  using Reader = RowReader<kType, kAligned>;
  static constexpr int kHalves = kIsPaired ? 2 : 1;

  struct Nothing {};
  struct Shared {
    Tile tile;  // Meanwhile it takes no registers.
    TileScales scales[kHalves];
    Board boards[2];
    std::conditional_t<kParks, Row[kLaneRows][kTileThreads], Nothing> parked;
    std::conditional_t<kAligned, Nothing, TileCodes[2]> codes;
    std::conditional_t<kGathersColumns, TileColumns, Nothing> columns;
    alignas(16) float lane_sums[kIsPaired ? 1 : kTileValues / kLaneRows];
  };

  static MXQ_DEVICE Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  MXQ_DEVICE bool has_rowwise() const { return arguments_.rowwise.data != nullptr; }
  MXQ_DEVICE bool has_colwise() const { return arguments_.colwise.data != nullptr; }
  MXQ_DEVICE bool has_dbias() const { return !kIsPaired && arguments_.band_sums != nullptr; }
  MXQ_DEVICE bool shares_data() const { return arguments_.colwise.data == arguments_.rowwise.data; }

  MXQ_DEVICE Floats& shared_sums() const {
    return reinterpret_cast<Floats&>(
        shared().lane_sums[lane_.down() * tile_.shape.cols() + lane_.col()]);
  }

  static MXQ_DEVICE void Accumulate(const Floats& values, Floats& sums) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) sums.at[i] += values.at[i];
  }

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

  MXQ_DEVICE void QuantizeHalves() {
#pragma unroll 1
    for (int half = 0; half < kHalves; ++half) {
      if constexpr (kIsPaired) {
        if (half == 1) {
          lane_.MoveRight(HalfCols(arguments_));
          lane_.ForEachStep([&](int step) { rows_[step] = shared().parked[step][threadIdx.x]; });
        }
      }
      // With the element type's width known, no row has a branch for it.
      if (ElementFormat format = arguments_.matrix.format;
          kHasInstructions && kAligned && format.mantissa_bits == 3) {
        format.mantissa_bits = 3;
        Quantize(format, shared().scales[half]);
      } else {
        if (kHasInstructions && kAligned) format.mantissa_bits = 2;
        Quantize(format, shared().scales[half]);
      }
    }
  }

  MXQ_DEVICE void Quantize(const ElementFormat& format, TileScales& scales) const {
    Scale of_square = {};
    if (arguments_.square_blocks)
      of_square = Scale::For(arguments_.formula, LargestOfBlock<kType>(LargestOfColumns()));
    if (has_rowwise()) shared().boards[0].Post(QuantizeRows(format, of_square, scales));
    if (has_colwise()) shared().boards[1].Post(QuantizeColumns(format, of_square, scales));
  }

  MXQ_DEVICE Row LargestOfColumns() const {
    constexpr int kWords = kLaneValues * SizeOf(kType) / 4;
    Row largest = rows_[0];
    lane_.ForEachStep([&](int step) {
#pragma unroll
      for (int i = 0; i < kWords && step > 0; ++i)
        largest.word[i] = Larger<kType>(largest.word[i], rows_[step].word[i]);
    });
#pragma unroll
    for (int lanes = kWarpLanes / 2; lanes >= kWarpLanes / 4; lanes /= 2) {
      if (lanes < lane_.lanes_across()) break;
#pragma unroll
      for (uint32_t& word : largest.word) word = Larger<kType>(word, ShuffleXor(word, lanes));
    }
    return largest;
  }

  MXQ_DEVICE Codes EncodeRow(const ElementFormat& format, int step, const Scales& scales,
                             Meter& meter) const {
    const Codes codes = Encode<kType, Codec>(format, Widen<kType>(rows_[step]), scales);
    if (kStep == FusedStep::kNone || arguments_.report_errors) {
      meter.template Measure<kType, Codec>(format, arguments_.may_clip, rows_[step], scales, codes);
    }
    return codes;
  }

  template <bool kColwise>
  MXQ_DEVICE void StoreRow(int step, const Codes& codes) const {
    if constexpr (kAligned) {
      uint8_t* data = kColwise ? arguments_.colwise.data : arguments_.rowwise.data;
      codes.Store<true>(lane_.Find(data, tile_.band.cols, step, lane_.tensor_col()),
                        lane_.ValuesIn<true>(step));
    } else {
      shared().codes[kColwise].Put(tile_, lane_, step, codes);
    }
  }

  MXQ_DEVICE Meter QuantizeRows(const ElementFormat& format, Scale of_square,
                                TileScales& tile_scales) const {
    Meter meter;
    lane_.ForEachStep([&](int step) {
      const Scale of_row = Scale::For(arguments_.formula, LargestOfBlock<kType>(rows_[step]));
      const Scale scale = arguments_.square_blocks ? of_square : of_row;
      tile_scales.PutOfRow(tile_, lane_, step, scale.byte());
      StoreRow<false>(step, EncodeRow(format, step, Scales::Same(scale), meter));
    });
    return meter;
  }

  MXQ_DEVICE Meter QuantizeColumns(const ElementFormat& format, Scale of_square,
                                   TileScales& tile_scales) const {
    Scales scales = Scales::Same(of_square);
    if (!arguments_.square_blocks) {
      const Floats largest = Widen<kType>(LargestOfColumns());
#pragma unroll
      for (int i = 0; i < kLaneValues; ++i)
        scales.at[i] = Scale::For(arguments_.formula, __float_as_uint(largest.at[i]));
    }
    tile_scales.PutOfColumns(tile_, lane_, scales.Bytes());
    Meter meter;
    if (arguments_.transposes) {
      Codes codes[kLaneRows] = {};
      lane_.ForEachStep([&](int step) { codes[step] = EncodeRow(format, step, scales, meter); });
      StoreTransposed(codes);
    } else if (!shares_data() || arguments_.report_errors) {
      lane_.ForEachStep(
          [&](int step) { StoreRow<true>(step, EncodeRow(format, step, scales, meter)); });
    }
    return meter;
  }

  MXQ_DEVICE void StoreTransposed(Codes (&codes)[kLaneRows]) const {
    Transpose(codes);
    if constexpr (kGathersColumns) {
      if (TileColumns::AreNeeded(tile_, arguments_))
        return shared().columns.Put(tile_, lane_, codes);
    }
    const int64_t stride = arguments_.matrix.rows;
    uint8_t* const first =
        arguments_.colwise.data + lane_.tensor_col() * stride + lane_.tensor_row();
#pragma unroll
    for (int col = 0; col < kLaneValues; ++col) {
      codes[col].template Store<false>(first + col * stride,
                                       kAligned || col < lane_.cols() ? lane_.rows() : 0);
    }
  }

  MXQ_DEVICE void Finish() const {
    Tile tile = shared().tile;
    if constexpr (!kAligned) {
      if (has_rowwise()) shared().codes[0].Store(tile, arguments_.rowwise.data);
      if (has_colwise() && !arguments_.transposes && !shares_data())
        shared().codes[1].Store(tile, arguments_.colwise.data);
    }
    if constexpr (kGathersColumns) {
      if (TileColumns::AreNeeded(tile, arguments_)) shared().columns.Store(tile, arguments_);
    }
    if (has_dbias()) StoreBandSums(tile, shared().lane_sums);
    if (arguments_.report_errors && has_rowwise())
      shared().boards[0].AddTo(arguments_.rowwise.statistics);
    if (arguments_.report_errors && has_colwise())
      shared().boards[1].AddTo(arguments_.colwise.statistics);
#pragma unroll 1
    for (const TileScales& scales : shared().scales) {
      scales.Store(tile, arguments_);
      tile.first_col += HalfCols(arguments_);
    }
  }

  MXQ_DEVICE void StoreBandSums(const Tile& tile, const float* lane_sums) const {
    const Band& band = tile.band;
    float* const to = arguments_.band_sums + tile.first_col +
                      int64_t{band.group.first_band + band.first_row / kBandRows} * band.cols;
    for (int col = threadIdx.x; col < tile.cols; col += kTileThreads) {
      float sum = 0;
      for (int i = 0; i < tile.shape.threads_down(); ++i)
        sum += lane_sums[i * tile.shape.cols() + col];
      to[col] = sum;
    }
  }

  const QuantizeArguments& arguments_;
  const Tile& tile_;
  Lane lane_;
  Row rows_[kLaneRows];
};

template <typename Quantizer>
__global__ void MXQ_OCCUPANCY(kTileThreads, Quantizer::ResidentTiles())
    QuantizeTileKernel(const QuantizeArguments arguments) {
  AwaitEarlierKernels();
  const GroupTable& table = arguments.work.table;
  if (table.groups != nullptr && static_cast<int>(blockIdx.x) >= table.first_units[table.count])
    return;
  const Tile tile = Tile::Find(arguments.matrix, arguments.work);
  Quantizer(arguments, tile).Run();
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
