// A few registers' worth of bytes, moved to and from any address.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/intrinsics.cuh"

namespace mxq::gpu {

// `kCount` words that hold items of type `Item`, which is as aligned as their address need be.
template <int kCount, typename Item>
struct Words {
  using Vector =
      std::conditional_t<kCount == 1, uint32_t, std::conditional_t<kCount == 2, uint2, uint4>>;
  static constexpr int kItemsPerWord = 4 / sizeof(Item);
  static constexpr int kItems = kCount * kItemsPerWord;
  static constexpr int kVectors = kCount * 4 / sizeof(Vector);

  alignas(Vector) uint32_t word[kCount];

  // Reads the first `items`, and gives zeros for the rest. kAligned promises an address aligned to
  // a Vector, and that `items` is never some but not all.
  template <bool kAligned>
  static MXQ_DEVICE Words Load(const Item* from, int items) {
    Words words = {};
    if (kAligned ? items > 0 : items >= kItems && IsVectorAligned(from)) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        reinterpret_cast<Vector*>(words.word)[i] =
            LoadInput(reinterpret_cast<const Vector*>(from) + i);
      }
    } else if (!kAligned && items >= kItems) {
      words.LoadShifted(reinterpret_cast<const uint8_t*>(from));
    } else if (!kAligned && items > 0) {
      words = Gather(min(items, kItems - 1), [=](int i) { return from + i; });
    }
    return words;
  }

  // Reads all of them, from any address. It has no branch, so several can be in flight at once.
  static MXQ_DEVICE Words LoadWhole(const Item* from) {
    Words words;
    words.LoadShifted(reinterpret_cast<const uint8_t*>(from));
    return words;
  }

  // As Load, with each item from `address_of(i)`.
  template <typename AddressOf>
  static MXQ_DEVICE Words Gather(int items, const AddressOf& address_of) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i < items)
        words.word[i / kItemsPerWord] |= uint32_t{LoadInput(address_of(i))} << ShiftOf(i);
    }
    return words;
  }

  // Writes the first `items`, and nothing else.
  template <bool kAligned>
  MXQ_DEVICE void Store(Item* to, int items) const {
    if (kAligned ? items > 0 : items >= kItems && IsVectorAligned(to)) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        reinterpret_cast<Vector*>(to)[i] = reinterpret_cast<const Vector*>(word)[i];
      }
    } else if (!kAligned && items >= kItems) {
      StoreShifted(reinterpret_cast<uint8_t*>(to));
    } else if (!kAligned && items > 0) {
#pragma unroll
      for (int i = 0; i < kItems - 1; ++i) {
        if (i < items) to[i] = item(i);
      }
    }
  }

  MXQ_DEVICE Item item(int i) const {
    return static_cast<Item>(word[i / kItemsPerWord] >> ShiftOf(i));
  }

 private:
  static MXQ_DEVICE int ShiftOf(int item) { return item % kItemsPerWord * 8 * sizeof(Item); }

  static MXQ_DEVICE bool IsVectorAligned(const Item* at) {
    return reinterpret_cast<uintptr_t>(at) % sizeof(Vector) == 0;
  }

  // The bytes from `at` to the next multiple of 4.
  static MXQ_DEVICE uint32_t HeadBytes(const uint8_t* at) {
    return -reinterpret_cast<uintptr_t>(at) & (4 - sizeof(Item));
  }

  // A misaligned run is a head, whole words, and a tail of 4 bytes less the head's.
  MXQ_DEVICE void LoadShifted(const uint8_t* from) {
    const uint32_t head = HeadBytes(from);
    const auto* body = reinterpret_cast<const uint32_t*>(from + head);
    const auto* tail = reinterpret_cast<const uint8_t*>(body + kCount - 1);
    uint32_t parts[kCount + 1] = {};  // The head fills the top of the first.
    if (head & 1) parts[0] = uint32_t{LoadInput(from)} << (32 - 8 * head);
    if (head & 2)
      parts[0] |= uint32_t{LoadInput(reinterpret_cast<const uint16_t*>(body) - 1)} << 16;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < kCount - 1 || head == 0) parts[i + 1] = LoadInput(body + i);
    }
    if (-head & 2) parts[kCount] = LoadInput(reinterpret_cast<const uint16_t*>(tail));
    if (head & 1) parts[kCount] |= uint32_t{LoadInput(tail + (-head & 2))} << 8 * (-head & 2);
#pragma unroll
    for (int i = 0; i < kCount; ++i) word[i] = __funnelshift_l(parts[i], parts[i + 1], 8 * head);
  }

  MXQ_DEVICE void StoreShifted(uint8_t* to) const {
    const uint32_t head = HeadBytes(to);
    auto* body = reinterpret_cast<uint32_t*>(to + head);
    auto* tail = reinterpret_cast<uint8_t*>(body + kCount - 1);
    if (head & 1) *to = word[0];
    if (head & 2) reinterpret_cast<uint16_t*>(body)[-1] = word[0] >> 8 * (head & 1);
#pragma unroll
    for (int i = 0; i < kCount - 1; ++i) body[i] = __funnelshift_r(word[i], word[i + 1], 8 * head);
    const uint32_t rest = word[kCount - 1] >> 8 * head;
    if (head == 0) body[kCount - 1] = rest;
    if (-head & 2) *reinterpret_cast<uint16_t*>(tail) = rest;
    if (head & 1) tail[-head & 2] = rest >> 8 * (-head & 2);
  }
};

}  // namespace mxq::gpu
