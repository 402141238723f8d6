// The kernel of every MXFP8 mode that is not plain, from one read of the input.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/tile_codes.cuh"
#include "mxq/kernels/gpu/tile_columns.cuh"
#include "mxq/kernels/gpu/tile_loader.cuh"
#include "mxq/kernels/gpu/tile_scales.cuh"

namespace mxq::gpu {

template <FusedStep kStep, bool kAligned, typename Meter, bool kGathersColumns>
struct TileResults {
  Tile tile;  // Meanwhile it takes no registers.
  TileScales scales[kStep == FusedStep::kPairedBackward ? 2 : 1];
  typename Meter::template Board<kTileThreads> boards[2];
  std::conditional_t<kAligned, Nothing, TileCodes[2]> codes;
  std::conditional_t<kGathersColumns, TileColumns, Nothing> columns;
};

// What a kernel is compiled for. Direction, layout, element type, rule and activation are data.
template <Dtype kType, typename Codec, FusedStep kStep, bool kAligned, typename Meter,
          bool kGathersColumns>
class TileQuantizer
    : TileLoader<kType, kStep, kAligned, TileResults<kStep, kAligned, Meter, kGathersColumns>> {
  using Loader =
      TileLoader<kType, kStep, kAligned, TileResults<kStep, kAligned, Meter, kGathersColumns>>;
  using Loader::arguments_, Loader::lane_, Loader::rows_, Loader::shared, Loader::tile_;
  using Loader::kHasSecond, Loader::kIsPaired;

  static constexpr bool kMeasures = !std::is_same_v<Meter, NoMeter>;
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
      : Loader(arguments, tile, /*keeps_runs=*/!kAligned || arguments.transposes) {}

  MXQ_DEVICE void Run() {
    if (threadIdx.x == 0) shared().tile = tile_;
    if (lane_.warp_is_idle()) {
      this->LoadNothing();
      for (auto& board : shared().boards) board.Post({});
    } else {
      this->Load();
      QuantizeHalves();
    }
    AdmitNextKernel();
    __syncthreads();
    Finish();
  }

 private:
  using Row = Values<kType>;
  static constexpr int kHalves = kIsPaired ? 2 : 1;

  MXQ_DEVICE bool has_rowwise() const { return arguments_.rowwise.data != nullptr; }
  MXQ_DEVICE bool has_colwise() const { return arguments_.colwise.data != nullptr; }
  MXQ_DEVICE bool shares_data() const { return arguments_.colwise.data == arguments_.rowwise.data; }

  MXQ_DEVICE void QuantizeHalves() {
#pragma unroll 1
    for (int half = 0; half < kHalves; ++half) {
      if constexpr (kIsPaired) {
        if (half == 1) this->MoveToSecondHalf();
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
                        lane_.template ValuesIn<true>(step));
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
    this->StoreBandSums(tile);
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
};

template <Dtype kType, typename Codec, FusedStep kStep, bool kAligned, typename Meter>
Error LaunchTiles(const QuantizeArguments& arguments, Stream stream) {
  constexpr bool kHasRoom = kAligned && !Parks(kType, kStep, kAligned);
  auto* kernel = QuantizeTileKernel<TileQuantizer<kType, Codec, kStep, kAligned, Meter, kHasRoom>>;
  // Gathering costs 1 or 2% even where it is not needed, so the usual kernels have twins without
  // it.
  if constexpr (kType == Dtype::kBf16 && std::is_same_v<Codec, HardwareCodec> &&
                std::is_same_v<Meter, NoMeter>) {
    if (!arguments.transposes)
      kernel = QuantizeTileKernel<TileQuantizer<kType, Codec, kStep, kAligned, Meter, false>>;
  }
  return Enqueue(kernel, arguments.work.most_units, kTileThreads, stream, arguments);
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
