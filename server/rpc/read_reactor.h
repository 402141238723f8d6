// ReadTensor.
#pragma once

#include <memory>
#include <optional>

#include "mxq/base/status.h"
#include "mxq/engine/transfer.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/rpc/request.h"

namespace mxq::server {

class ReadReactor final : public Call {
 public:
  ReadReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context)
      : Call(backend, method, context) {}

 private:
  absl::Status Advance() override {
    if (!range_) MXQ_RETURN_IF_ERROR(FindRange());
    if (!admitted() || writing()) return absl::OkStatus();
    if (!transfer_) {
      transfer_ = std::make_shared<Transfer>(*engine().device(), Transfer::Way::kDownload, range_,
                                             size_, staging(), Waker());
    }
    MXQ_ASSIGN_OR_RETURN(const std::optional<Transfer::Window> window, transfer_->Next());
    if (window) {
      Send(*window);
    } else if (transfer_->done()) {
      Succeed();
    }
    return absl::OkStatus();
  }

  bool AwaitsDevice() const override { return transfer_ && transfer_->copying(); }

  void CleanUp() override {
    if (transfer_) CountWork(transfer_->seconds());
    transfer_.reset();
    range_.reset();
  }

  absl::Status FindRange() {
    Request<v1::ReadTensorRequest> request;
    MXQ_ASSIGN_OR_RETURN(const bool arrived, ReceiveFirst(request));
    if (!arrived) return absl::OkStatus();

    const v1::ReadTensorRequest& wanted = request.fields;
    MXQ_ASSIGN_OR_RETURN(const ResidentTensor tensor, backend().tensors.Use(wanted.name()));
    const int64_t end = tensor.info.size_bytes;
    offset_ = wanted.offset();
    if (offset_ < 0 || offset_ > end) {
      return absl::OutOfRangeError(absl::StrFormat("offset is %d; expected 0 to %d", offset_, end));
    }
    size_ = wanted.has_size_bytes() ? wanted.size_bytes() : end - offset_;
    if (size_ < 0 || size_ > end - offset_) {
      return absl::OutOfRangeError(absl::StrFormat(
          "size_bytes is %d; expected 0 to %d at offset %d", size_, end - offset_, offset_));
    }
    range_ = std::shared_ptr<std::byte>(tensor.memory, tensor.memory.get() + offset_);
    TakeDevice(tensor.device, size_);
    return QueueForStaging(Transfer::StagingFor(*engine().device(), size_));
  }

  void Send(const Transfer::Window& window) {
    v1::ReadTensorResponse place;
    place.set_offset(offset_ + window.offset);
    PayloadWriter response(place);
    response.AddBytes(v1::ReadTensorResponse::kContentFieldNumber, Lend(window.bytes, window.hold));
    CountOutput(std::ssize(window.bytes));
    Write(response.Finish());
  }

  std::shared_ptr<std::byte> range_;
  int64_t offset_ = 0;
  int64_t size_ = 0;
  std::shared_ptr<Transfer> transfer_;
};

}  // namespace mxq::server
