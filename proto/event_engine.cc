#include "mxq/proto/event_engine.h"

#ifdef MXQ_GRPC_1_51
#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>

#include <memory>

// This version exports the function, but installs no header for it.
namespace grpc_event_engine::experimental {
std::shared_ptr<EventEngine> GetDefaultEventEngine();
}
#endif

namespace mxq {

void KeepEventEngineAlive() {
#ifdef MXQ_GRPC_1_51
  [[maybe_unused]] static const auto* const engine = [] {
    grpc_init();
    return new auto(grpc_event_engine::experimental::GetDefaultEventEngine());
  }();
#endif
}

}  // namespace mxq
