// The vendor's device instructions. With runtime.h, this is all of gpu/ that names a vendor.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <cuda/annotated_ptr>

#include "mxq/kernels/format/types.h"
#include "mxq/kernels/gpu/runtime.h"

#define MXQ_DEVICE __device__ __forceinline__

// Lets a kernel index its argument without first copying it to local memory.
#define MXQ_GRID_CONSTANT __grid_constant__

namespace mxq::gpu {

// Kernels exchange values within aligned runs of this many threads, whatever the hardware's width.
inline constexpr int kWarpLanes = 32;

// Every lane of the warp must call this.
template <typename T>
MXQ_DEVICE T ShuffleXor(T value, int lane_mask) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lane_mask);
}

// Every kernel begins with this, and touches no global memory before. From sm_90 on, Enqueue lets a
// kernel start while the one before it drains, which hides the gap between them.
MXQ_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Asks the L2 cache to evict inputs last. Nothing reads them again, but outputs then leave the
// cache sooner and closer to their order, and an H100's memory runs 1 to 2% faster for it.
template <typename T>
MXQ_DEVICE T LoadInput(const T* from) {
  return *cuda::associate_access_property(from, cuda::access_property::persisting{});
}

// The larger of each 16-bit half.
MXQ_DEVICE uint32_t MaxOfHalves(uint32_t a, uint32_t b) { return __vmaxu2(a, b); }

MXQ_DEVICE float2 WidenF16Pair(uint32_t pair) {
  return __half22float2(
      __half2_raw{static_cast<uint16_t>(pair), static_cast<uint16_t>(pair >> 16)});
}

// Rounds to nearest even. NaN becomes 0x7FFF.
template <DType kType>
MXQ_DEVICE uint32_t NarrowPair(float low, float high) {
  if constexpr (kType == DType::kBf16) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// Rounds to nearest even and saturates. NaN becomes 0x7F.
template <Element kElement>
MXQ_DEVICE uint16_t EncodePair(float low, float high) {
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE,
                                  kElement == Element::kE4M3 ? __NV_E4M3 : __NV_E5M2);
}

template <Element kElement>
MXQ_DEVICE float2 DecodePair(uint16_t codes) {
  return __half22float2(
      __nv_cvt_fp8x2_to_halfraw2(codes, kElement == Element::kE4M3 ? __NV_E4M3 : __NV_E5M2));
}

// These two are good to a few units in the last place, and flush subnormals.
MXQ_DEVICE float ApproximateExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

MXQ_DEVICE float ApproximateReciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <typename Arguments>
Error Enqueue(void (*kernel)(Arguments), int64_t blocks, int threads, Stream stream,
              const Arguments& arguments) {
  if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaFuncAttributes code;
  if (const Error error = cudaFuncGetAttributes(&code, kernel); error != kSuccess) return error;
  cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {.gridDim = dim3(blocks),
                                     .blockDim = dim3(threads),
                                     .stream = stream,
                                     .attrs = &early,
                                     .numAttrs = code.ptxVersion >= 90 ? 1U : 0U};
  return cudaLaunchKernelEx(&config, kernel, arguments);
}

}  // namespace mxq::gpu
