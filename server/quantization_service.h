// mxq.v1.QuantizationService.
#pragma once

#include <memory>

#include "mxq/kernels/pipeline/engine.h"
#include "mxq/server/metrics.h"

namespace grpc {
class Service;
}

namespace mxq::server {

// `engine` and `metrics` must outlive the gRPC server that the service is registered with.
std::unique_ptr<grpc::Service> NewQuantizationService(const Engine& engine, Metrics& metrics);

}  // namespace mxq::server
