// As much of HIP's kernel language as kernels/gpu uses, in plain C++.
#pragma once

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "mxq/tests/emulator/executor.h"
#include "mxq/tests/emulator/instructions.h"

// AddressSanitizer guards the static variables of a template only if it has internal linkage.
#define __global__ static
#define __shared__ static
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::fma;
using std::isinf;
using std::isnan;
using std::max;
using std::min;

struct float2 {
  float x, y;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline int64_t __double_as_longlong(double value) { return std::bit_cast<int64_t>(value); }

inline int __popc(uint32_t bits) { return std::popcount(bits); }

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) << shift % 32 >> 32;
}
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

inline void __syncthreads() { mxq::emulator::AwaitBlock(); }

template <typename T>
T __shfl_xor(T value, int lane_mask, int width) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = mxq::emulator::Exchange(bits, lane_mask, width);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

// Threads take turns, so nothing more is needed to be atomic.
template <typename T>
T& AtomicTarget(T* address) {
  if (mxq::emulator::IsPinned(address)) mxq::emulator::Fail("an atomic would have to cross PCIe");
  return *address;
}

template <typename T>
void atomicAdd(T* address, std::type_identity_t<T> value) {
  AtomicTarget(address) += value;
}

template <typename T>
void atomicMax(T* address, T value) {
  AtomicTarget(address) = std::max(*address, value);
}

template <typename Arguments>
void hipLaunchKernelGGL(void (*kernel)(Arguments), dim3 blocks, dim3 threads, int /*shared_bytes*/,
                        hipStream_t /*stream*/, const Arguments& arguments) {
  static_assert(sizeof(Arguments) <= 4096);
  mxq::emulator::RunKernel(blocks.x, threads.x, [&] { kernel(arguments); });
}
