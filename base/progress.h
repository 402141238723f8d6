// How far some work has come.
#pragma once

#include <atomic>
#include <cstdint>

namespace mxq {

// In input bytes. Another thread may watch it.
struct Progress {
  std::atomic<int64_t> total = 0;
  std::atomic<int64_t> done = 0;
  std::atomic<int64_t> made = 0;  // The output's bytes, once that is whole.
};

}  // namespace mxq
