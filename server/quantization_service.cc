#include <vector>

#include "mxq/kernels/plan/build_info.h"
#include "mxq/server/instant_reactor.h"
#include "mxq/server/limits.h"
#include "mxq/server/matmul_reactor.h"
#include "mxq/server/services.h"
#include "mxq/server/stream_reactor.h"
#include "mxq/server/unary_reactor.h"
#include "mxq/v1/quantization_service.grpc.pb.h"

namespace mxq::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;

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

using Api = v1::QuantizationService;
using RawService = Api::WithRawCallbackMethod_Quantize<
    Api::WithRawCallbackMethod_Dequantize<Api::WithRawCallbackMethod_StreamQuantize<
        Api::WithRawCallbackMethod_StreamDequantize<Api::WithRawCallbackMethod_Matmul<
            Api::WithRawCallbackMethod_GetServerInfo<Api::Service>>>>>>;

class QuantizationService final : public RawService {
 public:
  explicit QuantizationService(const Backend& backend)
      : backend_(backend), info_(ToProto(Describe(backend))) {}

  grpc::ServerUnaryReactor* Quantize(CallbackServerContext* context, const ByteBuffer* request,
                                     ByteBuffer* response) override {
    return Call::Start<UnaryReactor<QuantizeMessages>>(backend_, Method::kQuantize, *context,
                                                       *request, *response);
  }

  grpc::ServerUnaryReactor* Dequantize(CallbackServerContext* context, const ByteBuffer* request,
                                       ByteBuffer* response) override {
    return Call::Start<UnaryReactor<DequantizeMessages>>(backend_, Method::kDequantize, *context,
                                                         *request, *response);
  }

  BidiReactor* StreamQuantize(CallbackServerContext* context) override {
    return Call::Start<StreamReactor<QuantizeMessages>>(backend_, Method::kStreamQuantize,
                                                        *context);
  }

  BidiReactor* StreamDequantize(CallbackServerContext* context) override {
    return Call::Start<StreamReactor<DequantizeMessages>>(backend_, Method::kStreamDequantize,
                                                          *context);
  }

  grpc::ServerUnaryReactor* Matmul(CallbackServerContext* context, const ByteBuffer* request,
                                   ByteBuffer* response) override {
    return Call::Start<MatmulReactor>(backend_, Method::kMatmul, *context, *request, *response);
  }

  grpc::ServerUnaryReactor* GetServerInfo(CallbackServerContext* context, const ByteBuffer* request,
                                          ByteBuffer* response) override {
    return Answer<v1::GetServerInfoRequest>(
        backend_, Method::kGetServerInfo, *context, *request, *response,
        [this](const auto& /*empty*/) -> absl::StatusOr<v1::GetServerInfoResponse> {
          return info_;
        });
  }

 private:
  const Backend backend_;
  const v1::GetServerInfoResponse info_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewQuantizationService(const Backend& backend) {
  return std::make_unique<QuantizationService>(backend);
}

}  // namespace mxq::server
