// FP4 with padded scales, a fusion or device groups.

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/fp4_encoder.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/tile_loader.cuh"

namespace mxq::gpu {
namespace {

// A tile's scales, gathered so that they leave four at a time, with their padding.
class Fp4TileScales {
 public:
  MXQ_DEVICE void Put(const Tile& tile, const ScalePlaces& places, const Lane& lane, int step,
                      uint8_t scale) {
    const uint32_t row_blocks = places.BlockOf(tile.shape.cols());
    at_[lane.row() * row_blocks + places.BlockOf(lane.col()) + lane.Pitch(row_blocks) * step] =
        scale;
  }

  // After a barrier. Threads take lines in the order of the swizzled layout.
  MXQ_DEVICE void Store(const Tile& tile, const ScalePlaces& places, uint8_t* scales) const {
    const ScaleGrid& grid = places.grid();
    const int row = threadIdx.x % 4 * kBlockSize + threadIdx.x % kBandRows / 4;
    const bool has_values = row < tile.band.rows();
    if (!has_values && tile.band.layout == ScaleLayout::kCompact) return;
    uint8_t* const line =
        scales + grid.LineOffset(places.LineOf(tile.band.group, tile.band.first_row + row));
    const int first = places.BlockOf(tile.first_col);
    const int blocks = min(static_cast<int>(places.BlockOf(tile.squares * kBandRows)),
                           static_cast<int>(grid.blocks()) - first);
    const int filled = has_values && tile.cols > 0 ? places.BlockOf(tile.cols - 1) + 1 : 0;
    for (int block = threadIdx.x / kBandRows * Quad::kItems; block < blocks;
         block += kTileThreads / kBandRows * Quad::kItems) {
      Quad quad = {};
      if (block < filled) {
        quad = reinterpret_cast<const Quad&>(at_[row * places.BlockOf(tile.shape.cols()) + block]);
        quad.word[0] &= ~0U >> 8 * max(block + Quad::kItems - filled, 0);
      }
      uint8_t* const to = line + grid.BlockOffset(first + block);
      if (tile.band.layout != ScaleLayout::kGfx950) {
        quad.Store<false>(to, blocks - block);
        continue;
      }
#pragma unroll
      for (int i = 0; i < Quad::kItems; ++i) to[grid.BlockOffset(i)] = quad.item(i);
    }
  }

 private:
  using Quad = Words<1, uint8_t>;

  alignas(Quad) uint8_t at_[kTileValues / (kBlockSize / 2)];
};

// Format, rule and layout are data. The kernel that is not aligned serves all that is rare.
template <Dtype kType, FusedStep kStep, bool kAligned>
class Fp4TileQuantizer : TileLoader<kType, kStep, kAligned, Fp4TileScales> {
  using Loader = TileLoader<kType, kStep, kAligned, Fp4TileScales>;
  using Loader::arguments_, Loader::lane_, Loader::rows_, Loader::tile_;

 public:
  static constexpr int ResidentTiles() { return !kAligned ? 1 : (Loader::kHasSecond ? 3 : 4); }

  MXQ_DEVICE Fp4TileQuantizer(const QuantizeArguments& arguments, const Tile& tile)
      : Loader(arguments, tile, /*keeps_runs=*/false) {}

  MXQ_DEVICE void Run() {
    Fp4TileScales& scales = Loader::shared();
    const int group = arguments_.work.table.GroupOf(blockIdx.x);
    const bool is_idle = lane_.warp_is_idle();
    is_idle ? this->LoadNothing() : this->Load();
    if (arguments_.maxima != nullptr) {
      if (!is_idle) Raise(arguments_.maxima[group]);
      return;
    }
    const Fp4Encoder encoder(arguments_.scaler, arguments_.tensor_scales, group);
    Meter meter;
    if (!is_idle) Quantize(encoder, scales, meter);
    AdmitNextKernel();
    __syncthreads();
    scales.Store(tile_, arguments_.places, arguments_.rowwise.scales);
    this->StoreBandSums(tile_);
    if (arguments_.report_errors) Report<kTileThreads>(meter, arguments_.rowwise.statistics);
  }

 private:
  using Meter = std::conditional_t<kAligned, NoMeter, ErrorMeter>;

  MXQ_DEVICE void Raise(uint32_t& maximum) const {
    LargestFiniteValue largest;
    lane_.ForEachStep([&](int step) { largest.Take<kType>(rows_[step]); });
    largest.Raise(maximum);
  }

  MXQ_DEVICE void Quantize(const Fp4Encoder& encoder, Fp4TileScales& scales, Meter& meter) const {
    const QuantizedParts& out = arguments_.rowwise;
    const bool starts_block = (threadIdx.x & (encoder.block_runs() - 1)) == 0;
    uint32_t nonfinite = 0;
    lane_.ForEachStep([&](int step) {
      const auto [codes, scale] =
          encoder.Encode(Runs<kType, 1>{rows_[step]}, arguments_.scaler.searches(), meter);
      const int values = lane_.template ValuesIn<kAligned>(step);
      codes.template Store<kAligned>(
          lane_.Find(out.data, (tile_.band.cols + 1) >> 1, step, lane_.tensor_col() / 2),
          (values + 1) >> 1);
      if (starts_block) scales.Put(tile_, arguments_.places, lane_, step, scale);
      nonfinite += encoder.IsNan(scale) && values > 0 ? 1 : 0;
    });
    if (starts_block && nonfinite > 0 && out.statistics != nullptr)
      AtomicAdd(out.statistics->nonfinite_blocks, nonfinite);
  }
};

template <FusedStep kStep>
Error Launch(const QuantizeArguments& arguments, Stream stream) {
  const Matrix& matrix = arguments.matrix;
  const auto kernel = matrix.aligned && matrix.dtype == Dtype::kBf16 && !arguments.report_errors
                          ? QuantizeTileKernel<Fp4TileQuantizer<Dtype::kBf16, kStep, true>>
                          : Dispatch(matrix.dtype, [](auto type) {
                              return QuantizeTileKernel<Fp4TileQuantizer<type.value, kStep, false>>;
                            });
  return Enqueue(kernel, arguments.work.most_units, kTileThreads, stream, arguments);
}

}  // namespace

Error QuantizeFp4Tiles(const QuantizeArguments& arguments, Stream stream) {
  using enum FusedStep;
  switch (arguments.step) {
    case kNone:
      return Launch<kNone>(arguments, stream);
    case kActivation:
      return Launch<kActivation>(arguments, stream);
    case kBackward:
      return Launch<kBackward>(arguments, stream);
    case kGated:
      return Launch<kGated>(arguments, stream);
    case kOss:
      return Launch<kOss>(arguments, stream);
    case kOssBackward:
      return Launch<kOssBackward>(arguments, stream);
    default:
      return Launch<kGatedBackward>(arguments, stream);
  }
}

}  // namespace mxq::gpu
