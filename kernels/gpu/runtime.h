// The vendor's host API. With intrinsics.cuh and tensor_cores/, this is all that names a vendor.
#pragma once

#include <cstddef>
#include <string>

// MXQ_GPU(name) is a name of the runtime without its vendor's prefix, as in MXQ_GPU(Malloc).
#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define MXQ_GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define MXQ_GPU(name) cuda##name
#endif

namespace mxq::gpu {

using Error = MXQ_GPU(Error_t);
using Event = MXQ_GPU(Event_t);
using Stream = MXQ_GPU(Stream_t);

inline constexpr Error kSuccess = MXQ_GPU(Success);

#ifdef __HIP_PLATFORM_AMD__

using Properties = hipDeviceProp_t;

inline constexpr size_t kMaxArgumentBytes = 4096;
inline constexpr bool kAtomicsReachPinnedMemory = false;  // Over PCIe, some are silently dropped.
inline constexpr bool kOcpInstructionsAreTrusted = false;
inline constexpr bool kHasTensorCores = false;

inline Error AllocatePinned(void** memory, size_t bytes) {
  return hipHostMalloc(memory, bytes, hipHostMallocDefault);
}
inline Error FreePinned(void* memory) { return hipHostFree(memory); }

inline bool MeansNoDevice(Error error) { return error == hipErrorNoDevice; }

inline std::string ArchitectureOf(const Properties& gpu) { return gpu.gcnArchName; }

#else

using Properties = cudaDeviceProp;

// The most that a kernel's arguments may take.
inline constexpr size_t kMaxArgumentBytes = CUDART_VERSION >= 12010 ? 32764 : 4096;
inline constexpr bool kAtomicsReachPinnedMemory = true;
// Whether e4m3 and e5m2 may be converted in hardware without a check (codecs.h).
inline constexpr bool kOcpInstructionsAreTrusted = true;
// Whether tensor_cores/ is built.
inline constexpr bool kHasTensorCores = true;

inline Error AllocatePinned(void** memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
inline Error FreePinned(void* memory) { return cudaFreeHost(memory); }

// Whether `error` says that the machine has no GPU, rather than one that cannot be used.
inline bool MeansNoDevice(Error error) {
  if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary) return true;
  int driver = 0;  // A missing driver and an old one give the same error.
  return error == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess &&
         driver == 0;
}

inline std::string ArchitectureOf(const Properties& gpu) {
  return "sm_" + std::to_string(gpu.major) + std::to_string(gpu.minor);
}

#endif

}  // namespace mxq::gpu
