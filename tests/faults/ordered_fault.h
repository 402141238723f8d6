// The fault that a program's environment orders. tests/support/faults.py is the other end.
//
//   MXQ_FAIL_CALL   a kind of call, such as "write"
//   MXQ_FAIL_AT     which of those calls fails, from 1
//   MXQ_FAIL_PROOF  a file to create when it does
//   MXQ_FAIL_KILLS  if set, the process dies there instead
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace mxq::test {

inline bool AnyFaultIsOrdered() { return std::getenv("MXQ_FAIL_CALL") != nullptr; }

// Counts a call, and says whether it is the one. Thread-safe.
inline bool IsOrderedToFail(std::string_view call) {
  static std::atomic<int> calls = 0;
  if (!AnyFaultIsOrdered() || call != std::getenv("MXQ_FAIL_CALL")) return false;
  if (++calls != std::strtol(std::getenv("MXQ_FAIL_AT"), nullptr, 10)) return false;
  mknod(std::getenv("MXQ_FAIL_PROOF"), S_IFREG | 0600, 0);
  if (std::getenv("MXQ_FAIL_KILLS") != nullptr) std::raise(SIGKILL);
  return true;
}

}  // namespace mxq::test
