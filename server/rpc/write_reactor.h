// WriteTensor.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "mxq/base/status.h"
#include "mxq/engine/transfer.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/rpc/request.h"

namespace mxq::server {

class WriteReactor final : public Call {
 public:
  WriteReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context)
      : Call(backend, method, context) {}

 private:
  int64_t size() const { return tensor_->info.size_bytes; }

  absl::Status Advance() override {
    if (!tensor_) MXQ_RETURN_IF_ERROR(AwaitAllocation());
    if (!admitted()) return absl::OkStatus();
    if (!transfer_) {
      transfer_ = std::make_shared<Transfer>(*engine().device(), Transfer::Way::kUpload,
                                             tensor_->memory, size(), staging(), Waker());
      MXQ_RETURN_IF_ERROR(AcceptBytes());
    }
    MXQ_ASSIGN_OR_RETURN(const bool arrived, Receive(last_));
    if (arrived && last_.fields.has_allocation()) {
      return InvalidArgument("only a stream's first message may have an allocation");
    }
    if (arrived) MXQ_RETURN_IF_ERROR(AcceptBytes());
    MXQ_RETURN_IF_ERROR(Feed());
    if (pending_.empty()) ReadNext(last_);
    return input_ended() ? Complete() : absl::OkStatus();
  }

  bool AwaitsDevice() const override { return transfer_ && transfer_->copying(); }

  void CleanUp() override {
    if (transfer_) CountWork(transfer_->seconds());
    window_.reset();
    transfer_.reset();
    tensor_.reset();
  }

  absl::Status AwaitAllocation() {
    MXQ_ASSIGN_OR_RETURN(const bool arrived, ReceiveFirst(last_, "allocation"));
    if (!arrived) return absl::OkStatus();

    const v1::WriteTensorRequest& first = last_.fields;
    if (!first.has_allocation())
      return InvalidArgument("the stream's first message has no allocation");
    const v1::TensorAllocation& wanted = first.allocation();
    TensorStore& store = backend().tensors;
    MXQ_ASSIGN_OR_RETURN(const int device, wanted.device().empty()
                                               ? store.RoomiestDevice()
                                               : backend().devices.Find(wanted.device()));
    MXQ_ASSIGN_OR_RETURN(tensor_,
                         store.Allocate(device, wanted.size_bytes(), wanted.ttl_seconds()));
    TakeDevice(device, size());
    return QueueForStaging(Transfer::StagingFor(*engine().device(), size()));
  }

  absl::Status AcceptBytes() {
    pending_ = last_.payloads.Of(last_.fields.content());
    CountInput(pending_.size());
    accepted_ += pending_.size();
    return accepted_ > size() ? WrongCount() : absl::OkStatus();
  }

  absl::Status Feed() {
    while (true) {
      if (!window_) {
        MXQ_ASSIGN_OR_RETURN(window_, transfer_->Next());
      }
      if (!window_ || pending_.empty()) return absl::OkStatus();
      std::span<std::byte>& room = window_->bytes;
      const int64_t bytes = std::min(std::ssize(room), pending_.size());
      pending_.TakeInto(room.first(bytes), Reuse::kNever);
      room = room.subspan(bytes);
      if (room.empty()) window_.reset();
    }
  }

  absl::Status Complete() {
    if (accepted_ != size()) return WrongCount();
    if (!transfer_->done()) return absl::OkStatus();
    MXQ_RETURN_IF_ERROR(Publish(*tensor_));
    v1::WriteTensorResponse response;
    *response.mutable_tensor() = ToProto(tensor_->info);
    Respond(Encode(response));
    return absl::OkStatus();
  }

  absl::Status WrongCount() const {
    return InvalidArgument("got %d bytes, but size_bytes is %d", accepted_, size());
  }

  Request<v1::WriteTensorRequest> last_;
  std::optional<ResidentTensor> tensor_;
  std::shared_ptr<Transfer> transfer_;
  std::optional<Transfer::Window> window_;  // What is left of the one that is being filled.
  Rope pending_;
  int64_t accepted_ = 0;
};

}  // namespace mxq::server
