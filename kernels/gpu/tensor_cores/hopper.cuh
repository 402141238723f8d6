// The instructions of sm_90a that multiply sheets: barriers in shared memory, bulk copies, and
// wgmma with both operands in shared memory. Two thread blocks work together, as a cluster.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tensor_cores/instructions.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace mxq::gpu::tensor_cores {

MXQ_DEVICE uint32_t SharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// For every thread of both thread blocks.
MXQ_DEVICE void AwaitCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// A phase ends when all arrivals have come, and all bytes that were expected.
class Barrier {
 public:
  MXQ_DEVICE void Initialize(int arrivals) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
            address()),
        "r"(arrivals)
        : "memory");
  }

  MXQ_DEVICE void ArriveExpecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // At this barrier's twin in the `block`th thread block of the cluster.
  MXQ_DEVICE void ArriveIn(uint32_t block) {
    asm volatile(
        "{.reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [twin];}" ::"r"(address()),
        "r"(block)
        : "memory");
  }

  // For the end of an even or an odd phase. That before the first counts as odd.
  MXQ_DEVICE void Await(uint32_t parity) {
    for (uint32_t has_ended = 0; has_ended == 0;) {
      asm volatile(
          "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
          "p;}"
          : "=r"(has_ended)
          : "r"(address()), "r"(parity)
          : "memory");
    }
  }

  MXQ_DEVICE uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

// These two count their bytes at `arrived`. The second copies to both thread blocks at once.
MXQ_DEVICE void StartBulkCopy(void* to, const void* from, int bytes, Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(SharedAddress(to)),
      "l"(from), "r"(bytes), "r"(arrived.address())
      : "memory");
}

MXQ_DEVICE void StartBulkCopyToBoth(void* to, const void* from, int bytes, Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1], %2, [%3], %4;" ::"r"(SharedAddress(to)),
      "l"(from), "r"(bytes), "r"(arrived.address()), "h"(uint16_t{0b11})
      : "memory");
}

#define MXQ_SUMS_1(i) "+f"(sums_[i][0]), "+f"(sums_[i][1]), "+f"(sums_[i][2]), "+f"(sums_[i][3])
#define MXQ_SUMS_4(i) MXQ_SUMS_1(i), MXQ_SUMS_1((i) + 1), MXQ_SUMS_1((i) + 2), MXQ_SUMS_1((i) + 3)
#define MXQ_SUMS_16(i) MXQ_SUMS_4(i), MXQ_SUMS_4((i) + 4), MXQ_SUMS_4((i) + 8), MXQ_SUMS_4((i) + 12)

// Those of 64 lines with 256, in four warps. Lane 4 * g + t of warp w has lines 16w + g and
// 16w + g + 8 of the first, and lines 2t and 2t + 1 in every eight of the second.
class SheetSums {
 public:
  static constexpr int kOctets = 32;

  // Over a depth of 64, from swizzled lines that start at a multiple of 1,024 bytes. When it
  // returns, the lines of the Add before are no longer read.
  MXQ_DEVICE void Add(const void* first, const void* second) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
          "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
          "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
          "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
          "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
          "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
          "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
          "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "
          "%111, "
          "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, "
          "%126, %127"
          "}, %128, %129, 1, 1, 1, 0, 0;"
          : MXQ_SUMS_16(0), MXQ_SUMS_16(16)
          : "l"(Describe(first) + 2 * quarter), "l"(Describe(second) + 2 * quarter));
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }

  // After the last Add. Also before the first, or the compiler could clear a sum after it has
  // begun.
  MXQ_DEVICE void Await() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : MXQ_SUMS_16(0), MXQ_SUMS_16(16)::"memory");
  }

  MXQ_DEVICE float at(int line, int octet, int which) const {
    return sums_[octet][2 * line + which];
  }

 private:
  // The address and the step between octets, over 16, and the swizzle of 128 bytes.
  static MXQ_DEVICE uint64_t Describe(const void* lines) {
    return SharedAddress(lines) % (1 << 18) / 16 | uint64_t{1024 / 16} << 32 | uint64_t{1} << 62;
  }

  float sums_[kOctets][4] = {};
};

#undef MXQ_SUMS_1
#undef MXQ_SUMS_4
#undef MXQ_SUMS_16

}  // namespace mxq::gpu::tensor_cores

#endif
