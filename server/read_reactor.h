// ReadTensor.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <memory>
#include <optional>

#include "mxq/kernels/pipeline/transfer.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/call.h"
#include "mxq/server/request.h"

namespace mxq::server {

class ReadReactor final : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  ReadReactor(const Backend& backend, grpc::CallbackServerContext& context,
              const grpc::ByteBuffer& request)
      : Reactor(backend, Method::kReadTensor, context), request_(request) {}

  void OnWriteDone(bool ok) override { EndWrite(ok); }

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
      Write(*window);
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
    MXQ_ASSIGN_OR_RETURN(const auto request, Request<v1::ReadTensorRequest>::Parse(request_));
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

  void Write(const Transfer::Window& window) {
    v1::ReadTensorResponse place;
    place.set_offset(offset_ + window.offset);
    PayloadWriter response(place);
    response.AddBytes(v1::ReadTensorResponse::kContentFieldNumber, Lend(window.bytes, window.hold));
    CountOutput(std::ssize(window.bytes));
    StartWrite(BeginWrite(response.Finish()));
  }

  grpc::ByteBuffer request_;
  std::shared_ptr<std::byte> range_;
  int64_t offset_ = 0;
  int64_t size_ = 0;
  std::shared_ptr<Transfer> transfer_;
};

}  // namespace mxq::server
