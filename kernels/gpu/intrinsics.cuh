// The vendor's device instructions. With runtime.h and tensor_cores/, this is all that names one.
// NVIDIA's half says what each name means, and AMD's gives the same names.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/runtime.h"

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cuda/annotated_ptr>
#endif

#include "mxq/kernels/format/element.h"

#define MXQ_DEVICE __device__ __forceinline__

namespace mxq::gpu {

// Kernels exchange values within aligned runs of this many threads, whatever the hardware's width.
inline constexpr int kWarpLanes = 32;

// The element types that an architecture's conversion instructions read and write.
enum class Fp8Instructions : uint8_t { kNone, kOcp, kFnuz };

#ifndef __HIP_PLATFORM_AMD__

// Lets a kernel index its argument without first copying it to local memory.
#define MXQ_GRID_CONSTANT __grid_constant__

// For a function that seldom runs, and whose copies would crowd the instruction cache.
#define MXQ_SELDOM __device__ __noinline__

// Limits a kernel's registers, so that this many thread blocks fit a multiprocessor.
#define MXQ_OCCUPANCY(threads, blocks) __launch_bounds__(threads, blocks)

#if __CUDA_ARCH__ >= 890
inline constexpr Fp8Instructions kFp8Instructions = Fp8Instructions::kOcp;
#else
inline constexpr Fp8Instructions kFp8Instructions = Fp8Instructions::kNone;
#endif

// Whether EncodeQuad gives, for a NaN, the code that the format asks for.
inline constexpr bool kInstructionsEncodeNan = true;

// Every lane of the warp must call this.
template <typename T>
MXQ_DEVICE T ShuffleXor(T value, int lane_mask) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lane_mask);
}

// threadIdx.x / kWarpLanes, in a way that tells the compiler that a warp's threads agree on it.
MXQ_DEVICE uint32_t WarpIndex() { return __shfl_sync(0xFFFFFFFF, threadIdx.x / kWarpLanes, 0); }

// Every kernel calls this, and touches no global memory before. From sm_90 on, Enqueue lets a
// kernel start while the one before it drains, which hides the gap between them.
MXQ_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel's thread blocks take their places, where they wait for this one to end.
MXQ_DEVICE void AdmitNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Asks the L2 cache to evict inputs last. Nothing reads them again, but outputs then leave the
// cache sooner and closer to their order, and an H100's memory runs 1 to 2% faster for it.
template <typename T>
MXQ_DEVICE T LoadInput(const T* from) {
  return *cuda::associate_access_property(from, cuda::access_property::persisting{});
}

// From global memory to shared, past the registers if the GPU can. Memory is fastest in long
// bursts, so this also asks L2 for the bytes around.
MXQ_DEVICE void StartCopyOrZero(uint4* to, const uint4* from, bool copy) {
#if __CUDA_ARCH__ >= 800
  const uint32_t address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
               "r"(copy ? 16 : 0)
               : "memory");
#else
  *to = copy ? *from : uint4{};
#endif
}

// Those that this thread has started.
MXQ_DEVICE void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Of each 16-bit half.
MXQ_DEVICE uint32_t MaxOfHalves(uint32_t a, uint32_t b) { return __vmaxu2(a, b); }
MXQ_DEVICE uint32_t MinOfHalves(uint32_t a, uint32_t b) { return __vminu2(a, b); }

// Of each half, the larger magnitude, with any sign. A NaN is larger than every number.
template <Dtype kType>
MXQ_DEVICE uint32_t LargerOfHalves(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 860
  if constexpr (kType == Dtype::kBf16) {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
#else
  return MaxOfHalves(a & 0x7FFF7FFF, b & 0x7FFF7FFF);
#endif
}

// Four of the eight bytes of two words, which count from the lowest of `low`.
template <int k0, int k1, int k2, int k3>
MXQ_DEVICE uint32_t PickBytes(uint32_t low, uint32_t high) {
  return __byte_perm(low, high, k0 | k1 << 4 | k2 << 8 | k3 << 12);
}

MXQ_DEVICE float2 WidenF16Pair(uint32_t pair) {
  return __half22float2(
      __half2_raw{static_cast<uint16_t>(pair), static_cast<uint16_t>(pair >> 16)});
}

// The bits of a result of arithmetic, with NaN as kF32NanBits.
MXQ_DEVICE uint32_t BitsOfResult(float result) { return __float_as_uint(result); }

// Rounds to nearest even. NaN becomes 0x7FFF.
template <Dtype kType>
MXQ_DEVICE uint32_t NarrowPair(float low, float high) {
  if constexpr (kType == Dtype::kBf16) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// These two need kFp8Instructions. Encoding rounds to nearest even, and saturates.
template <int kMantissaBits>
MXQ_DEVICE uint32_t EncodeQuad(float a, float b, float c, float d) {
  constexpr auto kType = kMantissaBits == 3 ? __NV_E4M3 : __NV_E5M2;
  return __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, kType) |
         uint32_t{__nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, kType)} << 16;
}

template <int kMantissaBits, bool kHighHalf>
MXQ_DEVICE float2 DecodePair(uint32_t codes) {
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(kHighHalf ? codes >> 16 : codes,
                                                   kMantissaBits == 3 ? __NV_E4M3 : __NV_E5M2));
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
              const Arguments& arguments, size_t shared_bytes = 0) {
  if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaFuncAttributes code;
  if (const Error error = cudaFuncGetAttributes(&code, kernel); error != kSuccess) return error;
  cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {.gridDim = dim3(blocks),
                                     .blockDim = dim3(threads),
                                     .dynamicSmemBytes = shared_bytes,
                                     .stream = stream,
                                     .attrs = &early,
                                     .numAttrs = code.ptxVersion >= 90 ? 1U : 0U};
  return cudaLaunchKernelEx(&config, kernel, arguments);
}

#else

#define MXQ_GRID_CONSTANT
#define MXQ_SELDOM MXQ_DEVICE  // A call would need scratch memory.

// The counts were tuned for NVIDIA's registers, and here would make some kernels spill.
#define MXQ_OCCUPANCY(threads, blocks) __launch_bounds__(threads)

#if defined(__gfx942__)
inline constexpr Fp8Instructions kFp8Instructions = Fp8Instructions::kFnuz;
#elif defined(__gfx950__)
inline constexpr Fp8Instructions kFp8Instructions = Fp8Instructions::kOcp;
#else
inline constexpr Fp8Instructions kFp8Instructions = Fp8Instructions::kNone;
#endif

inline constexpr bool kInstructionsEncodeNan = false;

template <typename T>
MXQ_DEVICE T ShuffleXor(T value, int lane_mask) {
  return __shfl_xor(value, lane_mask, kWarpLanes);
}

MXQ_DEVICE uint32_t WarpIndex() { return threadIdx.x / kWarpLanes; }

MXQ_DEVICE void AwaitEarlierKernels() {}
MXQ_DEVICE void AdmitNextKernel() {}

template <typename T>
MXQ_DEVICE T LoadInput(const T* from) {
  return *from;
}

MXQ_DEVICE void StartCopyOrZero(uint4* to, const uint4* from, bool copy) {
  *to = {};
  if (copy) *to = *from;
}

MXQ_DEVICE void AwaitCopies() {}

using Halves = uint16_t __attribute__((vector_size(4)));

MXQ_DEVICE uint32_t MaxOfHalves(uint32_t a, uint32_t b) {
  const auto x = __builtin_bit_cast(Halves, a);
  const auto y = __builtin_bit_cast(Halves, b);
  return __builtin_bit_cast(uint32_t, x > y ? x : y);
}

MXQ_DEVICE uint32_t MinOfHalves(uint32_t a, uint32_t b) {
  const auto x = __builtin_bit_cast(Halves, a);
  const auto y = __builtin_bit_cast(Halves, b);
  return __builtin_bit_cast(uint32_t, x < y ? x : y);
}

template <Dtype kType>
MXQ_DEVICE uint32_t LargerOfHalves(uint32_t a, uint32_t b) {
  return MaxOfHalves(a & 0x7FFF7FFF, b & 0x7FFF7FFF);
}

template <int k0, int k1, int k2, int k3>
MXQ_DEVICE uint32_t PickBytes(uint32_t low, uint32_t high) {
  return __builtin_amdgcn_perm(high, low, k0 | k1 << 8 | k2 << 16 | k3 << 24);
}

MXQ_DEVICE float2 WidenF16Pair(uint32_t pair) {
  const auto widen = [](uint16_t bits) -> float { return __builtin_bit_cast(_Float16, bits); };
  return {widen(pair), widen(pair >> 16)};
}

// AMD's arithmetic passes on a NaN's sign and payload, so they are dropped here.
MXQ_DEVICE uint32_t BitsOfResult(float result) {
  return __builtin_isnan(result) ? kF32NanBits : __float_as_uint(result);
}

template <Dtype kType>
MXQ_DEVICE uint32_t NarrowPair(float low, float high) {
  const auto narrow = [](float value) -> uint32_t {
#ifdef __HIP_DEVICE_COMPILE__
    // Some compilers would merge this with a product into a * b + 0, which loses the sign of -0.
    if constexpr (kType == Dtype::kF16) asm("" : "+v"(value));
#endif
    const uint32_t bits = __float_as_uint(value);
    const uint32_t half = kType == Dtype::kBf16
                              ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
                              : __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
    return __builtin_isnan(value) ? 0x7FFF : half;
  };
  return narrow(low) | narrow(high) << 16;
}

#if defined(__gfx942__) || defined(__gfx950__)

template <int kMantissaBits>
MXQ_DEVICE uint32_t EncodeQuad(float a, float b, float c, float d) {
  // The instructions do not saturate. The two e5m2 types have the same range.
  constexpr Element kE4M3 =
      kFp8Instructions == Fp8Instructions::kOcp ? Element::kE4M3 : Element::kE4M3Fnuz;
  constexpr float kLargest = FormatOf(kMantissaBits == 3 ? kE4M3 : Element::kE5M2).largest;
  const auto clamp = [](float x) { return __builtin_amdgcn_fmed3f(x, -kLargest, kLargest); };
  if constexpr (kMantissaBits == 3) {
    const int low = __builtin_amdgcn_cvt_pk_fp8_f32(clamp(a), clamp(b), 0, false);
    return __builtin_amdgcn_cvt_pk_fp8_f32(clamp(c), clamp(d), low, true);
  } else {
    const int low = __builtin_amdgcn_cvt_pk_bf8_f32(clamp(a), clamp(b), 0, false);
    return __builtin_amdgcn_cvt_pk_bf8_f32(clamp(c), clamp(d), low, true);
  }
}

template <int kMantissaBits, bool kHighHalf>
MXQ_DEVICE float2 DecodePair(uint32_t codes) {
  const auto pair = kMantissaBits == 3 ? __builtin_amdgcn_cvt_pk_f32_fp8(codes, kHighHalf)
                                       : __builtin_amdgcn_cvt_pk_f32_bf8(codes, kHighHalf);
  return {pair[0], pair[1]};
}

#else

template <int kMantissaBits>
__device__ uint32_t EncodeQuad(float a, float b, float c, float d);

template <int kMantissaBits, bool kHighHalf>
__device__ float2 DecodePair(uint32_t codes);

#endif

MXQ_DEVICE float ApproximateExp2(float x) { return __builtin_amdgcn_exp2f(x); }
MXQ_DEVICE float ApproximateReciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

template <typename Arguments>
Error Enqueue(void (*kernel)(Arguments), int64_t blocks, int threads, Stream stream,
              const Arguments& arguments) {
  if (blocks * threads > UINT32_MAX) return hipErrorInvalidConfiguration;
  static_cast<void>(hipGetLastError());  // An earlier call's error would pass for this one's.
  hipLaunchKernelGGL(kernel, dim3(blocks), dim3(threads), 0, stream, arguments);
  return hipGetLastError();
}

#endif

MXQ_DEVICE void AtomicAdd(uint64_t& total, uint64_t count) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&total), count);
}

}  // namespace mxq::gpu
