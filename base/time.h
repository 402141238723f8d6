// Measuring and passing time.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace mxq {

inline double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Rounded up, and at most a year, so that no deadline overflows.
inline std::chrono::milliseconds Milliseconds(double seconds) {
  const std::chrono::duration<double> time(std::min(seconds, 365 * 24 * 3600.0));
  return std::chrono::ceil<std::chrono::milliseconds>(time);
}

// False, and at once, if `stop` asks.
inline bool Sleep(std::chrono::steady_clock::duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time,
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace mxq
