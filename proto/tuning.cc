#include "mxq/proto/tuning.h"

#include <malloc.h>

#include <cstdlib>

#include "absl/synchronization/mutex.h"

namespace mxq {

void TuneProcess() {
#ifdef __GLIBC__
  // gRPC allocates each buffer that it receives into. By default, glibc would soon hand it back to
  // the kernel, to be faulted in and zeroed again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_TOP_PAD, 64 << 20);
  // A connection moves from thread to thread, and each thread's arena would grow to its peak.
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 1);
#endif
  // Debian builds Abseil with this debugging aid, which takes one global lock for every mutex.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
#ifdef MXQ_GRPC_1_51
  // This one sizes a connection's read buffer by its longest burst, without a limit.
  setenv("GRPC_EXPERIMENTS", "-tcp_read_chunks", /*overwrite=*/0);
#endif
}

}  // namespace mxq
