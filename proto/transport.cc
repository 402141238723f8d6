#include "mxq/proto/transport.h"

#include <grpc/grpc.h>
#include <pthread.h>

#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#ifdef MXQ_GRPC_1_51
#include "absl/base/internal/sysinfo.h"
#endif

namespace mxq {
namespace {

constinit std::mutex mutex;
constinit bool kept_running = false;
constinit bool inherited = false;
constinit std::weak_ptr<const void> clients;
constinit bool is_settling = false;  // A client has been open since the last wait.

// gRPC holds on for a moment after the last channel has gone, if that never connected.
void AwaitGrpcsEnd() {
  if (!clients.expired() || !std::exchange(is_settling, false)) return;
  for (int i = 0; i < 200 && grpc_is_initialized() != 0; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

// A child can start gRPC afresh if it stops here, which it does unless something else holds it.
void BeforeFork() {
  mutex.lock();
  if (!kept_running || inherited) return;
  grpc_shutdown_blocking();
  AwaitGrpcsEnd();
  kept_running = grpc_is_initialized() != 0;
  if (kept_running) grpc_init();
}

void AfterForkInParent() { mutex.unlock(); }

void AfterForkInChild() {
  inherited = kept_running;
  mutex.unlock();
}

void PrepareProcess() {
  pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
#ifdef MXQ_GRPC_1_51
  // This gRPC takes a mutex between connect() and its look at errno. The first mutex that has a
  // queue looks for the clock's rate in a file that few machines have, and would leave ENOENT
  // there.
  absl::base_internal::NominalCPUFrequency();
#endif
}

}  // namespace

std::shared_ptr<const void> KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, PrepareProcess);
  const std::lock_guard lock(mutex);
  if (!kept_running) grpc_init();
  kept_running = is_settling = true;
  std::shared_ptr<const void> client = clients.lock();
  if (!client) clients = client = std::make_shared<int>();
  return client;
}

bool GrpcIsInherited() { return inherited; }

}  // namespace mxq
