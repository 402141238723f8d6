// Copying bulk bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace mxq {

enum class Reuse : uint8_t {
  kSoon,   // A core will read the copy while it can still be in a cache.
  kNever,  // It will not, so the copy need neither fetch its destination nor evict anything.
};

// std::ranges::copy is no substitute: libstdc++ 12 makes a loop of it, at half the speed.
void CopyBytes(std::span<const std::byte> from, std::byte* to, Reuse reuse = Reuse::kSoon);

}  // namespace mxq
