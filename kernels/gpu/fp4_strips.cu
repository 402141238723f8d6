// FP4 with free blocks, and the small kernels around a search for tensor scales.

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/fp4_encoder.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/strip.cuh"

namespace mxq::gpu {
namespace {

constexpr int kThreads = StripShape::kThreads;
constexpr int kSteps = StripShape::kSteps;
constexpr int kRuns = kFp4SlotValues / kLaneValues;

template <bool kFlat>
using Fp4Strip = Strip<kFp4SlotValues, kFlat>;

template <Dtype kType, bool kFlat>
MXQ_DEVICE void Load(const Fp4Strip<kFlat>& strip, const Input& input,
                     Runs<kType, kRuns> (&slots)[kSteps]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Slot slot = strip.At(step);
    const auto* from =
        strip.Find(static_cast<const Stored<kType>*>(input.first), input.row_stride, slot);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      slots[step].at[run] = Values<kType>::template Load<kFlat>(
          from + run * kLaneValues, slot.values - (kFlat ? 0 : run * kLaneValues));
    }
  }
}

// Flat strips have a kernel with the search and one without, which takes fewer registers. One more
// serves all that is rare: rows that are ragged or have gaps, a report, and column weights.
enum class Variant : uint8_t { kFlat, kFlatSearch, kRare };

template <Dtype kType, ScaleType kScale, Variant kVariant>
__global__ void MXQ_OCCUPANCY(kThreads, kVariant == Variant::kFlat && kType != Dtype::kF32 ? 4 : 1)
    QuantizeKernel(const QuantizeArguments arguments) {
  constexpr int kBlock = kScale == ScaleType::kE4M3 ? kBlockSize / 2 : kBlockSize;
  constexpr bool kFlat = kVariant != Variant::kRare;
  const bool searches = kVariant != Variant::kFlat && arguments.scaler.searches();
  const QuantizedParts& out = arguments.rowwise;
  AwaitEarlierKernels();
  const Fp4Strip<kFlat> strip(arguments.matrix, arguments.work, arguments.places);
  if (!strip.exists()) return;
  Runs<kType, kRuns> slots[kSteps];
  Load(strip, arguments.values, slots);

  const Fp4Encoder encoder(arguments.scaler.As(kScale), arguments.tensor_scales,
                           strip.group_index());
  std::conditional_t<kFlat, NoMeter, ErrorMeter> meter;
  uint32_t nonfinite = 0;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    if (!strip.Reaches(step)) break;
    const Slot slot = strip.At(step);
    ColumnWeights weights = {};
    if (!kFlat && arguments.column_weights != nullptr) {
      weights = {strip.FindOfGroup(arguments.column_weights, arguments.matrix.cols, slot),
                 slot.values};
    }
    const auto [codes, scale] = encoder.Encode(slots[step], searches, meter, weights);
    codes.template Store<kFlat>(
        strip.template Find<2>(out.data, (arguments.matrix.cols + 1) >> 1, slot),
        (slot.values + 1) >> 1);
    if (slot.values <= 0 || slot.col % kBlock != 0) continue;
    *strip.template FindScale<kBlock>(out.scales, slot) = scale;
    nonfinite += encoder.IsNan(scale) ? 1 : 0;
  }
  if (nonfinite > 0 && out.statistics != nullptr)
    AtomicAdd(out.statistics->nonfinite_blocks, nonfinite);
  if (arguments.report_errors) Report<kThreads>(meter, out.statistics);
}

template <Dtype kType, bool kFlat>
__global__ void __launch_bounds__(kThreads) MaximaKernel(const QuantizeArguments arguments) {
  AwaitEarlierKernels();
  const Fp4Strip<kFlat> strip(arguments.matrix, arguments.work, arguments.places);
  if (!strip.exists()) return;
  Runs<kType, kRuns> slots[kSteps];
  Load(strip, arguments.values, slots);
  LargestFiniteValue largest;
#pragma unroll
  for (int i = 0; i < kSteps * kRuns; ++i) largest.Take<kType>(slots[i / kRuns].at[i % kRuns]);
  largest.Raise(arguments.maxima[strip.group_index()]);
}

template <bool kClears>
__global__ void __launch_bounds__(kThreads) GroupsKernel(const MaximaArguments arguments) {
  AdmitNextKernel();
  AwaitEarlierKernels();
  const int group = blockIdx.x * kThreads + threadIdx.x;
  if (group >= arguments.count) return;
  uint32_t& bits = arguments.maxima[group];
  bits = kClears ? 0 : __float_as_uint(TensorScaleFor(__uint_as_float(bits)));
}

template <Dtype kType, ScaleType kScale>
auto* ChooseQuantizer(bool is_flat, bool searches) {
  if (!is_flat) return QuantizeKernel<kType, kScale, Variant::kRare>;
  return searches ? QuantizeKernel<kType, kScale, Variant::kFlatSearch>
                  : QuantizeKernel<kType, kScale, Variant::kFlat>;
}

template <Dtype kType>
auto* ChooseKernel(const QuantizeArguments& arguments) {
  const bool is_usual =
      StripsAreFlat(arguments.matrix, arguments.work, arguments.values, /*packed=*/1) &&
      !arguments.report_errors;
  if (arguments.maxima != nullptr)
    return is_usual ? MaximaKernel<kType, true> : MaximaKernel<kType, false>;
  const bool searches = arguments.scaler.searches();
  const bool is_flat = is_usual && arguments.column_weights == nullptr;
  return arguments.scaler.is_nvfp4() ? ChooseQuantizer<kType, ScaleType::kE4M3>(is_flat, searches)
                                     : ChooseQuantizer<kType, ScaleType::kE8M0>(is_flat, searches);
}

}  // namespace

Error QuantizeFp4Strips(const QuantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix.dtype, [&](auto type) {
    return Enqueue(ChooseKernel<type.value>(arguments), CountStrips(arguments.work), kThreads,
                   stream, arguments);
  });
}

Error ClearMaxima(const MaximaArguments& arguments, Stream stream) {
  return Enqueue(GroupsKernel<true>, CeilDiv(arguments.count, kThreads), kThreads, stream,
                 arguments);
}

Error MakeTensorScales(const MaximaArguments& arguments, Stream stream) {
  return Enqueue(GroupsKernel<false>, CeilDiv(arguments.count, kThreads), kThreads, stream,
                 arguments);
}

}  // namespace mxq::gpu
