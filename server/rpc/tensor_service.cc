#include <functional>

#include "mxq/server/rpc/instant_reactor.h"
#include "mxq/server/rpc/raw_service.h"
#include "mxq/server/rpc/read_reactor.h"
#include "mxq/server/rpc/services.h"
#include "mxq/server/rpc/write_reactor.h"
#include "mxq/v1/tensor_service.grpc.pb.h"

namespace mxq::server {
namespace {

absl::StatusOr<v1::GetTensorResponse> GetTensor(TensorStore* store,
                                                const v1::GetTensorRequest& wanted) {
  MXQ_ASSIGN_OR_RETURN(const ResidentTensor tensor, store->Use(wanted.name()));
  v1::GetTensorResponse found;
  *found.mutable_tensor() = ToProto(tensor.info);
  return found;
}

absl::StatusOr<v1::DeleteTensorResponse> DeleteTensor(TensorStore* store,
                                                      const v1::DeleteTensorRequest& unwanted) {
  MXQ_RETURN_IF_ERROR(store->Delete(unwanted.name()));
  return v1::DeleteTensorResponse();
}

absl::StatusOr<v1::DeleteTaggedTensorsResponse> DeleteTaggedTensors(
    TensorStore* store, const v1::DeleteTaggedTensorsRequest& unwanted) {
  for (const std::string& tag : unwanted.tags()) store->DeleteTagged(tag);
  return v1::DeleteTaggedTensorsResponse();
}

}  // namespace

std::unique_ptr<grpc::Service> NewTensorService(const Backend& backend) {
  auto service = std::make_unique<RawService>(backend, v1::TensorService::service_full_name());
  service->Add<WriteReactor>(Method::kWriteTensor);
  service->Add<ReadReactor>(Method::kReadTensor);
  service->Add<InstantReactor<v1::GetTensorRequest, v1::GetTensorResponse>>(
      Method::kGetTensor, std::bind_front(GetTensor, &backend.tensors));
  service->Add<InstantReactor<v1::DeleteTensorRequest, v1::DeleteTensorResponse>>(
      Method::kDeleteTensor, std::bind_front(DeleteTensor, &backend.tensors));
  service->Add<InstantReactor<v1::DeleteTaggedTensorsRequest, v1::DeleteTaggedTensorsResponse>>(
      Method::kDeleteTaggedTensors, std::bind_front(DeleteTaggedTensors, &backend.tensors));
  return service;
}

}  // namespace mxq::server
