// The services of mxq.v1. They take raw messages, so that tensor bytes are not copied in parsing.
#pragma once

#include <memory>

#include "mxq/server/backend.h"

namespace grpc {
class Service;
}

namespace mxq::server {

std::unique_ptr<grpc::Service> NewQuantizationService(const Backend& backend);
std::unique_ptr<grpc::Service> NewTensorService(const Backend& backend);

}  // namespace mxq::server
