#include "mxq/server/instant_reactor.h"
#include "mxq/server/read_reactor.h"
#include "mxq/server/services.h"
#include "mxq/server/write_reactor.h"
#include "mxq/v1/tensor_service.grpc.pb.h"

namespace mxq::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;

using TensorApi = v1::TensorService;
using RawTensorService = TensorApi::WithRawCallbackMethod_WriteTensor<
    TensorApi::WithRawCallbackMethod_ReadTensor<TensorApi::WithRawCallbackMethod_GetTensor<
        TensorApi::WithRawCallbackMethod_DeleteTensor<TensorApi::Service>>>>;

class TensorService final : public RawTensorService {
 public:
  explicit TensorService(const Backend& backend) : backend_(backend) {}

  grpc::ServerReadReactor<ByteBuffer>* WriteTensor(CallbackServerContext* context,
                                                   ByteBuffer* response) override {
    return Call::Start<WriteReactor>(backend_, *context, *response);
  }

  grpc::ServerWriteReactor<ByteBuffer>* ReadTensor(CallbackServerContext* context,
                                                   const ByteBuffer* request) override {
    return Call::Start<ReadReactor>(backend_, *context, *request);
  }

  grpc::ServerUnaryReactor* GetTensor(CallbackServerContext* context, const ByteBuffer* request,
                                      ByteBuffer* response) override {
    return Answer<v1::GetTensorRequest>(
        backend_, Method::kGetTensor, *context, *request, *response,
        [this](const auto& wanted) -> absl::StatusOr<v1::GetTensorResponse> {
          MXQ_ASSIGN_OR_RETURN(const ResidentTensor tensor, backend_.tensors.Use(wanted.name()));
          v1::GetTensorResponse found;
          *found.mutable_tensor() = ToProto(tensor.info);
          return found;
        });
  }

  grpc::ServerUnaryReactor* DeleteTensor(CallbackServerContext* context, const ByteBuffer* request,
                                         ByteBuffer* response) override {
    return Answer<v1::DeleteTensorRequest>(
        backend_, Method::kDeleteTensor, *context, *request, *response,
        [this](const auto& unwanted) -> absl::StatusOr<v1::DeleteTensorResponse> {
          MXQ_RETURN_IF_ERROR(backend_.tensors.Delete(unwanted.name()));
          return v1::DeleteTensorResponse();
        });
  }

 private:
  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTensorService(const Backend& backend) {
  return std::make_unique<TensorService>(backend);
}

}  // namespace mxq::server
