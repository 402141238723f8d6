// How far some work has come.
#pragma once

#include <atomic>
#include <cstdint>

namespace mxq {

// In input bytes. Another thread may watch it.
struct Progress {
  std::atomic<int64_t> total = 0;
  std::atomic<int64_t> done = 0;
  // The sizes of the output and of what it stands for, once it is whole.
  std::atomic<int64_t> made = 0;
  std::atomic<int64_t> original = 0;
};

}  // namespace mxq
