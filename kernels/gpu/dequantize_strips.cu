// Every format but MXFP8: a value is its element times its block's factor, in fp32.

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/decode.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/strip.cuh"

namespace mxq::gpu {
namespace {

template <Dtype kType, typename Codec, bool kIsFp4, bool kAligned, bool kFlat = false>
__global__ void __launch_bounds__(StripShape::kThreads)
    DequantizeKernel(const DequantizeArguments arguments) {
  constexpr int kSteps = StripShape::kSteps;
  constexpr int kValues = Decoder<kType>::kValues;
  constexpr int kPacked = kIsFp4 ? 2 : 1;
  constexpr ElementFormat kFormat = kIsFp4 ? E2M1() : FormatOf(Element::kE4M3);
  using Codes = Words<CeilDiv(kValues / kPacked, 4), uint8_t>;
  using Scale = std::conditional_t<kIsFp4, uint8_t, uint32_t>;

  AwaitEarlierKernels();
  const Strip<kValues, kFlat> strip(arguments.matrix, arguments.work, arguments.places);
  if (!strip.exists()) return;
  Codes codes[kSteps];
  uint32_t scales[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Slot slot = strip.At(step);
    const auto* data = static_cast<const uint8_t*>(arguments.data.first);
    codes[step] = Codes::template Load<(kAligned && kValues / kPacked >= 4)>(
        strip.template Find<kPacked>(data, arguments.data.row_stride, slot),
        (min(slot.values, kValues) + kPacked - 1) >> (kPacked - 1));
    const auto* scale = reinterpret_cast<const Scale*>(arguments.scales) + strip.ScaleOffset(slot);
    scales[step] = slot.values > 0 ? LoadInput(scale) : 0;
  }
  const float* tensor_scales = arguments.tensor_scales;
  const float tensor_scale = tensor_scales != nullptr ? tensor_scales[strip.group_index()] : 1;

#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Slot slot = strip.At(step);
    if (slot.values <= 0) continue;
    FloatsOf<kValues> elements;
    if constexpr (kIsFp4) {
      elements = DecodeE2M1<kValues>(codes[step].word[0]);
    } else {
      elements = Codec::Decode(kFormat, codes[step]);
    }
    const float factor =
        FactorOf(kIsFp4 ? arguments.scale_type : ScaleType::kF32, scales[step], tensor_scale);
    ValuesUnder<kType>(factor, kFormat.largest, elements)
        .template Store<kAligned>(
            strip.Find(static_cast<Stored<kType>*>(arguments.values), arguments.matrix.cols, slot),
            slot.values);
  }
}

template <Dtype kType, typename Codec>
auto* ChooseKernel(const DequantizeArguments& arguments) {
  const bool is_aligned = arguments.matrix.aligned;
  if (arguments.scale_type == ScaleType::kF32) {
    return is_aligned ? DequantizeKernel<kType, Codec, false, true>
                      : DequantizeKernel<kType, IntegerCodec, false, false>;
  }
  if (StripsAreFlat(arguments.matrix, arguments.work, arguments.data, /*packed=*/2))
    return DequantizeKernel<kType, IntegerCodec, true, true, true>;
  return is_aligned ? DequantizeKernel<kType, IntegerCodec, true, true>
                    : DequantizeKernel<kType, IntegerCodec, true, false>;
}

}  // namespace

Error DequantizeStrips(const DequantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    return Enqueue(ChooseKernel<type.value, Codec>(arguments), CountStrips(arguments.work),
                   StripShape::kThreads, stream, arguments);
  });
}

}  // namespace mxq::gpu
