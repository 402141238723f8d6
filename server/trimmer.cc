#include "mxq/server/trimmer.h"

#include <malloc.h>

namespace mxq::server {
namespace {

// Probes and a trickle of small calls must not keep a burst's memory.
constexpr std::chrono::seconds kQuietTime{10};
constexpr int64_t kQuietBytes = 32 << 20;

}  // namespace

void Trimmer::TrimIfQuiet() {
  const double bytes = backend_.metrics.moved_bytes();
  if (bytes - bytes_before_ <= kQuietBytes) {
    if (Clock::now() - quiet_since_ < kQuietTime) return;
    Trim();
  }
  quiet_since_ = Clock::now();
  bytes_before_ = bytes;
}

void Trimmer::Trim() const {
  for (int device = 0; device < backend_.devices.size(); ++device) {
    const Engine& engine = backend_.devices.engine(device);
    engine.staging().Trim(*engine.device());
    backend_.tensors.pool(device).Trim(*engine.device());
  }
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace mxq::server
