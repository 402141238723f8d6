// The GPU's FP8 instructions beside the integer codec, on every bf16 value and every code.

#include <cstdint>

#include "mxq/kernels/gpu/encode.cuh"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kBf16Values = 1 << 16;

// All that one codec makes of a thread's eight values and four codes.
struct Results {
  uint32_t word[8];
};

template <typename Codec>
MXQ_DEVICE Results Convert(const ElementFormat& format, uint32_t thread) {
  const uint32_t first = thread * kLaneValues << 16;
  // Eight neighbours are all finite, or none is.
  const Scales scales =
      Scales::Same({(first & kF32InfBits) != kF32InfBits ? 1 : __uint_as_float(kF32NanBits)});
  Results results;
  // With their last fp32 bit set too, they show an instruction that rounds twice.
#pragma unroll
  for (int last_bit = 0; last_bit < 2; ++last_bit) {
    Floats values;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i)
      values.at[i] = __uint_as_float(first + (i << 16) + last_bit);
    const Codes codes = Encode<Dtype::kF32, Codec>(format, values, scales);
    results.word[2 * last_bit] = codes.word[0];
    results.word[2 * last_bit + 1] = codes.word[1];
  }

  const Words<1, uint8_t> codes = {4 * thread % 256 * 0x01010101 + 0x03020100};
  const FloatsOf<4> elements = Codec::Decode(format, codes);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    results.word[4 + i] = isnan(elements.at[i]) ? kF32NanBits : __float_as_uint(elements.at[i]);
  }
  return results;
}

__global__ void __launch_bounds__(kThreads) CompareKernel(const ComparisonArguments arguments) {
  AwaitEarlierKernels();
  const ElementFormat& format = arguments.format;
  Comparison& comparison = *arguments.comparison;
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;

  const Results integer = Convert<IntegerCodec>(format, thread);
  uint64_t hash = thread;
#pragma unroll
  for (const uint32_t word : integer.word) hash = (hash ^ word) * 0x100000001B3;  // As FNV-1a does.
  AtomicAdd(comparison.integer_checksum, hash);

  const auto needed = format.has_negative_zero() ? Fp8Instructions::kOcp : Fp8Instructions::kFnuz;
  if (kFp8Instructions != needed) return;
  if (thread == 0) comparison.has_instructions = true;
  const Results hardware = Convert<HardwareCodec>(format, thread);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (hardware.word[i] != integer.word[i]) comparison.differs = true;
  }
}

}  // namespace

Error CompareCodecs(const ComparisonArguments& arguments, Stream stream) {
  return Enqueue(CompareKernel, kBf16Values / kLaneValues / kThreads, kThreads, stream, arguments);
}

}  // namespace mxq::gpu
