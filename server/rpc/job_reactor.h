// What Quantize, Dequantize and Matmul share.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "mxq/engine/devices/device.h"
#include "mxq/base/status.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/limits.h"
#include "mxq/server/rpc/request.h"

namespace mxq::server {

// A unary call that is one job on a device.
template <typename Message>
class JobReactor : public Call {
 public:
  JobReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context)
      : Call(backend, method, context) {}

 protected:
  // These run once each, in this order. The first ends in Respond or in QueueForStaging, the second
  // in Submit, and the third in Respond.
  virtual absl::Status Prepare() = 0;
  virtual void Stage() = 0;
  virtual absl::Status Reply(const StageSeconds& seconds) = 0;

  const Request<Message>& request() const { return request_; }

  absl::Status CheckInlineResponse(int64_t bytes, const std::string& remedy) const {
    if (request_.fields.ttl_seconds() != 0) {
      return InvalidArgument("ttl_seconds needs keep_resident");
    }
    if (bytes <= kMaxUnaryResponseBytes) return absl::OkStatus();
    return InvalidArgument("the response would take %d bytes, and the limit is %d; use %s", bytes,
                           kMaxUnaryResponseBytes, remedy);
  }

  // `memory` is all that the job works on, which outlives a call that is cancelled.
  void Submit(Job job, std::shared_ptr<const void> memory, int64_t output_bytes) {
    // A short reply is sent sooner by the device's thread than it is handed to another.
    const bool is_short = request_.fields.keep_resident() || output_bytes <= kTinyJobBytes;
    ending_ = std::make_shared<Ending>();
    auto done = [ending = ending_, memory = std::move(memory),
                 wake = is_short ? DirectWaker() : Waker()](auto result) mutable {
      memory.reset();
      ending->result = std::move(result);
      ending->is_known = true;
      wake();
    };
    engine().device()->Submit(std::move(job), std::move(done));
  }

 private:
  struct Ending {
    absl::StatusOr<StageSeconds> result;
    std::atomic<bool> is_known = false;
  };

  absl::Status Advance() final {
    if (!has_request_) {
      MXQ_ASSIGN_OR_RETURN(has_request_, ReceiveFirst(request_));
      if (!has_request_) return absl::OkStatus();
      if (!request_.fields.has_spec()) return InvalidArgument("the request has no spec");
      MXQ_RETURN_IF_ERROR(Prepare());
      request_.fields.clear_spec();  // It can take MiB, which nothing counts while the call waits.
    }
    if (!admitted()) return absl::OkStatus();
    if (!ending_) {
      Stage();
      request_.payloads = {};
    }
    if (!ending_->is_known) return absl::OkStatus();
    return ending_->result.ok() ? Reply(*ending_->result) : ending_->result.status();
  }

  bool AwaitsDevice() const final { return ending_ != nullptr; }

  Request<Message> request_;
  bool has_request_ = false;
  std::shared_ptr<Ending> ending_;
};

}  // namespace mxq::server
