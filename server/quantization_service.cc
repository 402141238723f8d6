#include "mxq/server/quantization_service.h"

#include "mxq/server/limits.h"
#include "mxq/server/stream_reactor.h"
#include "mxq/server/unary_reactor.h"
#include "mxq/v1/quantization_service.grpc.pb.h"

namespace mxq::server {
namespace {

ServerInfo Describe(const Engine& engine) {
  ServerInfo info = DescribeBuild({engine.info()});
  info.limits.max_request_bytes = kMaxRequestBytes;
  info.limits.max_unary_response_bytes = kMaxUnaryResponseBytes;
  info.limits.max_scales_ahead_bytes = kMaxScalesAhead;
  return info;
}

class QuantizationService final : public v1::QuantizationService::CallbackService {
 public:
  explicit QuantizationService(const Backend& backend) : backend_(backend) {}

  grpc::ServerUnaryReactor* Quantize(grpc::CallbackServerContext* context,
                                     const v1::QuantizeRequest* request,
                                     v1::QuantizeResponse* response) override {
    return Call::Start<UnaryReactor<v1::QuantizeRequest, v1::QuantizeResponse>>(
        backend_, *context, *request, *response);
  }

  grpc::ServerUnaryReactor* Dequantize(grpc::CallbackServerContext* context,
                                       const v1::DequantizeRequest* request,
                                       v1::DequantizeResponse* response) override {
    return Call::Start<UnaryReactor<v1::DequantizeRequest, v1::DequantizeResponse>>(
        backend_, *context, *request, *response);
  }

  grpc::ServerBidiReactor<v1::StreamQuantizeRequest, v1::StreamQuantizeResponse>* StreamQuantize(
      grpc::CallbackServerContext* context) override {
    return Call::Start<StreamReactor<v1::StreamQuantizeRequest, v1::StreamQuantizeResponse>>(
        backend_, *context);
  }

  grpc::ServerBidiReactor<v1::StreamDequantizeRequest, v1::StreamDequantizeResponse>*
  StreamDequantize(grpc::CallbackServerContext* context) override {
    return Call::Start<StreamReactor<v1::StreamDequantizeRequest, v1::StreamDequantizeResponse>>(
        backend_, *context);
  }

  grpc::ServerUnaryReactor* GetServerInfo(grpc::CallbackServerContext* context,
                                          const v1::GetServerInfoRequest* /*request*/,
                                          v1::GetServerInfoResponse* response) override {
    RequestTimer timer(backend_.metrics, Method::kGetServerInfo);
    *response = ToProto(Describe(backend_.engine));
    timer.End(absl::StatusCode::kOk);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewQuantizationService(const Engine& engine, Metrics& metrics) {
  return std::make_unique<QuantizationService>(Backend{engine, metrics});
}

}  // namespace mxq::server
