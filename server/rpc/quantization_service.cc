#include <vector>

#include "mxq/base/random_name.h"
#include "mxq/kernels/plan/build_info.h"
#include "mxq/server/limits.h"
#include "mxq/server/rpc/instant_reactor.h"
#include "mxq/server/rpc/raw_service.h"
#include "mxq/server/rpc/services.h"
#include "mxq/server/rpc/stream_reactor.h"
#include "mxq/server/rpc/unary_reactor.h"
#include "mxq/v1/quantization_service.grpc.pb.h"

namespace mxq::server {
namespace {

ServerInfo Describe(const Backend& backend) {
  std::vector<DeviceInfo> devices;
  for (int device = 0; device < backend.devices.size(); ++device) {
    devices.push_back(backend.devices.engine(device).info());
    devices.back().resident_limit_bytes = backend.tensors.pool(device).capacity();
  }
  ServerInfo info = DescribeBuild(std::move(devices));
  info.instance = RandomName();
  Limits& limits = info.limits;
  limits.max_request_bytes = kMaxRequestBytes;
  limits.max_unary_response_bytes = kMaxUnaryResponseBytes;
  limits.max_scales_ahead_bytes = kMaxScalesAhead;
  limits.max_spec_bytes = kMaxSpecBytes;
  limits.max_streams = backend.calls.limits().max_streams;
  limits.max_queued_calls = backend.devices.engine(0).options().max_waiting_calls;
  limits.max_queue_seconds = backend.calls.limits().queue_timeout.count();
  limits.max_idle_seconds = backend.calls.limits().idle_timeout.count();
  limits.max_resident_tensors = kMaxResidentTensors;
  limits.max_ttl_seconds = kMaxTtlSeconds;
  return info;
}

}  // namespace

std::unique_ptr<grpc::Service> NewQuantizationService(const Backend& backend) {
  auto service =
      std::make_unique<RawService>(backend, v1::QuantizationService::service_full_name());
  service->Add<UnaryReactor<QuantizeMessages>>(Method::kQuantize);
  service->Add<UnaryReactor<DequantizeMessages>>(Method::kDequantize);
  service->Add<StreamReactor<QuantizeMessages>>(Method::kStreamQuantize);
  service->Add<StreamReactor<DequantizeMessages>>(Method::kStreamDequantize);
  service->Add<UnaryReactor<MatmulMessages>>(Method::kMatmul);
  service->Add<InstantReactor<v1::GetServerInfoRequest, v1::GetServerInfoResponse>>(
      Method::kGetServerInfo,
      [info = ToProto(Describe(backend))](const auto& /*empty*/) { return info; });
  return service;
}

}  // namespace mxq::server
