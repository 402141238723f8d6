// Giving memory back when there is little to do.
#pragma once

#include <chrono>

#include "mxq/server/backend.h"

namespace mxq::server {

// The pools and malloc keep the pages that they have used, because faulting them in again is slower
// than the kernels are. This returns those that are free, once the server has been quiet for a
// while.
class Trimmer {
 public:
  explicit Trimmer(const Backend& backend) : backend_(backend) {}

  // To be called often, from one thread.
  void TrimIfQuiet();

 private:
  using Clock = std::chrono::steady_clock;

  void Trim() const;

  const Backend backend_;
  Clock::time_point quiet_since_ = Clock::now();
  double bytes_before_ = 0;  // What calls had moved by then.
};

}  // namespace mxq::server
