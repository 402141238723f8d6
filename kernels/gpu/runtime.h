// The vendor's host API. With intrinsics.cuh, this is all of gpu/ that names a vendor.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

// A runtime name without its vendor's prefix: MXQ_GPU(Malloc) is cudaMalloc.
#define MXQ_GPU(name) cuda##name

namespace mxq::gpu {

using Error = cudaError_t;
using Event = cudaEvent_t;
using Stream = cudaStream_t;
using Properties = cudaDeviceProp;

inline constexpr Error kSuccess = cudaSuccess;

// The most that a kernel's arguments may take.
inline constexpr size_t kMaxArgumentBytes = CUDART_VERSION >= 12010 ? 32764 : 4096;

inline Error AllocatePinned(void** memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
inline Error FreePinned(void* memory) { return cudaFreeHost(memory); }

// Whether `error` says that the machine has no GPU, rather than one that cannot be used.
inline bool MeansNoDevice(Error error) {
  if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary) return true;
  int driver = 0;  // A missing driver and an old one give the same error.
  return error == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess &&
         driver == 0;
}

}  // namespace mxq::gpu
