// NVIDIA's bf16 tensor cores: wgmma in code for sm_90a, and mma.sync in any other.
//
// A warp multiplies 32 lines, which it holds in registers, by some lines in shared memory, over a
// depth of 16. Lane 4 * g + t holds depths 2t, 2t + 1, 2t + 8 and 2t + 9 of lines g, g + 8, g + 16
// and g + 24, and their sums with shared lines 2t and 2t + 1 of every eight.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/words.cuh"

// Code for an older GPU only has to compile: Multiply never launches it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define MXQ_HAS_BF16_MMA 0
#else
#define MXQ_HAS_BF16_MMA 1
#endif

namespace mxq::gpu::tensor_cores {

inline constexpr int kLaneLines = 4;
inline constexpr int kOctet = 8;

using Chunk = Words<4, uint8_t>;

// A lane's four depths of one line, as bf16.
struct Fragment {
  uint32_t pairs[2];
};

// Eight lines in shared memory. Lane 4 * g + t writes the Fragment of line g.
struct alignas(128) SharedOctet {
  uint32_t pairs[2][kWarpLanes];

  MXQ_DEVICE void Write(const Fragment& fragment) {
    pairs[0][threadIdx.x % kWarpLanes] = fragment.pairs[0];
    pairs[1][threadIdx.x % kWarpLanes] = fragment.pairs[1];
  }
};

// Bytes 2 * kPair and 2 * kPair + 1 of `word`, each sign-extended to 16 bits.
template <int kPair>
MXQ_DEVICE uint32_t SignExtendPair(uint32_t word) {
  uint32_t halves;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(halves) : "r"(word), "n"(0x9180 + kPair * 0x2222));
  return halves;
}

// From global memory to shared, past the registers.
MXQ_DEVICE void StartCopyOrZero(uint32_t* to, const void* from, bool copy) {
#if MXQ_HAS_BF16_MMA
  const uint32_t address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
               "r"(copy ? 4 : 0)
               : "memory");
#endif
}

MXQ_DEVICE void StartCopyOrZero(Chunk* to, const void* from, bool copy) {
  gpu::StartCopyOrZero(reinterpret_cast<uint4*>(to), static_cast<const uint4*>(from), copy);
}

// Barriers for the whole block, which warps may reach by different code.
MXQ_DEVICE void AwaitBlock() { asm volatile("bar.sync 0;" ::: "memory"); }

MXQ_DEVICE bool AllOfBlock(bool vote) {
  uint32_t all;
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; bar.red.and.pred p, 0, p; selp.u32 %0, 1, 0, p;}"
      : "=r"(all)
      : "r"(uint32_t{vote})
      : "memory");
  return all != 0;
}

// Rounds to nearest even, and keeps subnormals.
MXQ_DEVICE uint32_t MultiplyBf16Pairs(uint32_t a, uint32_t b) {
  const __nv_bfloat162 product = __hmul2(reinterpret_cast<const __nv_bfloat162&>(a),
                                         reinterpret_cast<const __nv_bfloat162&>(b));
  return reinterpret_cast<const uint32_t&>(product);
}

template <int kOctets>
class Sums {
 public:
  // Every warp of the block must call this. It may go on reading `shared` until the next one ends.
  MXQ_DEVICE void Add(const Fragment (&lines)[kLaneLines], const SharedOctet (&shared)[kOctets]);

  // After the last Add.
  MXQ_DEVICE void Await();

  // Of the lane's `line`th line with shared line 8 * octet + 2t + which.
  MXQ_DEVICE float at(int line, int octet, int which) const {
    return sums_[line / 2][octet][line % 2 * 2 + which];
  }

 private:
  float sums_[kLaneLines / 2][kOctets][4] = {};
};

#define MXQ_FRAGMENTS(top, bottom) \
  "r"((top).pairs[0]), "r"((bottom).pairs[0]), "r"((top).pairs[1]), "r"((bottom).pairs[1])
#define MXQ_SUMS_1(s, i) "+f"((s)[i][0]), "+f"((s)[i][1]), "+f"((s)[i][2]), "+f"((s)[i][3])
#define MXQ_SUMS_4(s, i) \
  MXQ_SUMS_1(s, i), MXQ_SUMS_1(s, (i) + 1), MXQ_SUMS_1(s, (i) + 2), MXQ_SUMS_1(s, (i) + 3)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

inline constexpr bool kHasWarpGroups = true;

// After writing to a SharedOctet, and before the barrier.
MXQ_DEVICE void PublishToTensorCores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Warps that give registers up let others of their block take them.
template <int kRegisters>
MXQ_DEVICE void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
MXQ_DEVICE void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Unswizzled: the address, the step between an octet's halves and that between octets, over 16.
MXQ_DEVICE uint64_t Describe(const SharedOctet* first) {
  return __cvta_generic_to_shared(first) / 16 | sizeof(SharedOctet::pairs[0]) / 16 << 16 |
         sizeof(SharedOctet) / 16 << 32;
}

MXQ_DEVICE void StartProduct(float (&sums)[4][4], const Fragment& top, const Fragment& bottom,
                             uint64_t shared) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
      "}, {%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
      : MXQ_SUMS_4(sums, 0)
      : MXQ_FRAGMENTS(top, bottom), "l"(shared));
}

MXQ_DEVICE void StartProduct(float (&sums)[16][4], const Fragment& top, const Fragment& bottom,
                             uint64_t shared) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
      : MXQ_SUMS_4(sums, 0), MXQ_SUMS_4(sums, 4), MXQ_SUMS_4(sums, 8), MXQ_SUMS_4(sums, 12)
      : MXQ_FRAGMENTS(top, bottom), "l"(shared));
}

template <int kOctets>
MXQ_DEVICE void Sums<kOctets>::Add(const Fragment (&lines)[kLaneLines],
                                   const SharedOctet (&shared)[kOctets]) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  StartProduct(sums_[0], lines[0], lines[1], Describe(shared));
  StartProduct(sums_[1], lines[2], lines[3], Describe(shared));
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

template <int kOctets>
MXQ_DEVICE void Sums<kOctets>::Await() {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // Or the compiler could read a sum before the wait.
#pragma unroll
  for (int i = 0; i < kOctets; ++i)
    asm volatile("" : MXQ_SUMS_1(sums_[0], i), MXQ_SUMS_1(sums_[1], i));
}

#else

inline constexpr bool kHasWarpGroups = false;

MXQ_DEVICE void PublishToTensorCores() {}

template <int kRegisters>
__device__ void ShrinkRegisters();
template <int kRegisters>
__device__ void GrowRegisters();

template <int kOctets>
MXQ_DEVICE void Sums<kOctets>::Add(const Fragment (&lines)[kLaneLines],
                                   const SharedOctet (&shared)[kOctets]) {
#if MXQ_HAS_BF16_MMA
  const int lane = threadIdx.x % kWarpLanes;
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
#pragma unroll
    for (int half = 0; half < kLaneLines / 2; ++half) {
      asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : MXQ_SUMS_1(sums_[half], octet)
          : MXQ_FRAGMENTS(lines[2 * half], lines[2 * half + 1]), "r"(shared[octet].pairs[0][lane]),
            "r"(shared[octet].pairs[1][lane]));
    }
  }
#else
  __trap();
#endif
}

template <int kOctets>
MXQ_DEVICE void Sums<kOctets>::Await() {}

#endif

#undef MXQ_FRAGMENTS
#undef MXQ_HAS_BF16_MMA
#undef MXQ_SUMS_1
#undef MXQ_SUMS_4

}  // namespace mxq::gpu::tensor_cores
