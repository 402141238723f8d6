#include "mxq/proto/transport.h"

#include <grpc/grpc.h>
#include <pthread.h>

#include <mutex>

namespace mxq {
namespace {

constinit std::mutex mutex;
constinit bool kept_running = false;
constinit bool inherited = false;

// A child can start gRPC afresh if it stops here, which it does unless something else holds it.
void BeforeFork() {
  mutex.lock();
  if (!kept_running || inherited) return;
  grpc_shutdown_blocking();
  kept_running = grpc_is_initialized() != 0;
  if (kept_running) grpc_init();
}

void AfterForkInParent() { mutex.unlock(); }

void AfterForkInChild() {
  inherited = kept_running;
  mutex.unlock();
}

}  // namespace

void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, pthread_atfork, BeforeFork, AfterForkInParent, AfterForkInChild);
  const std::lock_guard lock(mutex);
  if (!kept_running) grpc_init();
  kept_running = true;
}

bool GrpcIsInherited() { return inherited; }

}  // namespace mxq
