#include "mxq/base/copy.h"

#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace mxq {

// glibc streams too, but only copies of many MiB, and a transport's pieces are smaller.
void CopyBytes(std::span<const std::byte> from, std::byte* to, [[maybe_unused]] Reuse reuse) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  if (reuse == Reuse::kNever && from.size() >= 64 * kLine) {
    done = -reinterpret_cast<uintptr_t>(to) % kLine;
    std::memcpy(to, from.data(), done);
    for (; done + kLine <= from.size(); done += kLine) {
      const auto* source = reinterpret_cast<const __m128i*>(&from[done]);
      auto* line = reinterpret_cast<__m128i*>(to + done);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(line + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();  // Nothing else orders these stores before a device's read, or another core's.
  }
#endif
  if (done < from.size()) std::memcpy(to + done, &from[done], from.size() - done);
}

}  // namespace mxq
