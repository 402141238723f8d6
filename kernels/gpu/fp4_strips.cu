// FP4 with free blocks, and the small kernels around a search for tensor scales.

#include <cstdint>

#include "mxq/kernels/gpu/fp4_encoder.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/strip.cuh"

namespace mxq::gpu {
namespace {

constexpr int kThreads = StripShape::kThreads;
constexpr int kSteps = StripShape::kSteps;

using Fp4Strip = Strip<kLaneValues>;

template <Dtype kType, bool kAligned>
MXQ_DEVICE void Load(const Fp4Strip& strip, const Input& input, Values<kType> (&rows)[kSteps]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Slot slot = strip.At(step);
    rows[step] = Values<kType>::template Load<kAligned>(
        strip.Find(static_cast<const Stored<kType>*>(input.first), input.row_stride, slot),
        slot.values);
  }
}

template <Dtype kType, ScaleType kScale, bool kAligned, typename Meter>
__global__ void __launch_bounds__(kThreads) QuantizeKernel(const QuantizeArguments arguments) {
  constexpr int kBlock = kScale == ScaleType::kE4M3 ? kBlockSize / 2 : kBlockSize;
  const QuantizedParts& out = arguments.rowwise;
  AwaitEarlierKernels();
  if (arguments.work.table.Lacks(Fp4Strip::UnitOf(arguments.work))) return;
  const Fp4Strip strip(arguments.matrix, arguments.work, arguments.places);
  Values<kType> rows[kSteps];
  Load<kType, kAligned>(strip, arguments.values, rows);

  const Fp4Encoder encoder(arguments.scaler.As(kScale), arguments.tensor_scales,
                           strip.group_index());
  Meter meter;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    if (!strip.Reaches(step)) break;
    const Slot slot = strip.At(step);
    const auto [codes, scale] =
        encoder.Encode<kType>(rows[step], arguments.scaler.searches(), meter);
    codes.template Store<kAligned>(strip.Find<2>(out.data, (arguments.matrix.cols + 1) >> 1, slot),
                                   (slot.values + 1) >> 1);
    if (slot.values <= 0 || slot.col % kBlock != 0) continue;
    *strip.FindScale<kBlock>(out.scales, slot) = scale;
    if (encoder.IsNan(scale) && out.statistics != nullptr)
      AtomicAdd(out.statistics->nonfinite_blocks, 1);
  }
  if (arguments.report_errors) Report<kThreads>(meter, out.statistics);
}

template <Dtype kType, bool kAligned>
__global__ void __launch_bounds__(kThreads) MaximaKernel(const QuantizeArguments arguments) {
  AwaitEarlierKernels();
  if (arguments.work.table.Lacks(Fp4Strip::UnitOf(arguments.work))) return;
  const Fp4Strip strip(arguments.matrix, arguments.work, arguments.places);
  Values<kType> rows[kSteps];
  Load<kType, kAligned>(strip, arguments.values, rows);
  LargestFiniteValue largest;
#pragma unroll
  for (const Values<kType>& row : rows) largest.Take<kType>(row);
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

// One kernel serves all that is rare: ragged rows, and a report.
template <Dtype kType, ScaleType kScale>
auto* ChooseQuantizer(const QuantizeArguments& arguments) {
  return arguments.matrix.aligned && !arguments.report_errors
             ? QuantizeKernel<kType, kScale, true, NoMeter>
             : QuantizeKernel<kType, kScale, false, ErrorMeter>;
}

template <Dtype kType>
auto* ChooseKernel(const QuantizeArguments& arguments) {
  if (arguments.maxima != nullptr)
    return arguments.matrix.aligned ? MaximaKernel<kType, true> : MaximaKernel<kType, false>;
  return arguments.scaler.is_nvfp4() ? ChooseQuantizer<kType, ScaleType::kE4M3>(arguments)
                                     : ChooseQuantizer<kType, ScaleType::kE8M0>(arguments);
}

}  // namespace

Error QuantizeFp4Strips(const QuantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix.dtype, [&](auto type) {
    return Enqueue(ChooseKernel<type.value>(arguments), Fp4Strip::GridSize(arguments.work),
                   kThreads, stream, arguments);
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
