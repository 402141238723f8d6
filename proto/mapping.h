// Between mxq.v1 messages and the library's types.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/matmul_plan.h"
#include "mxq/kernels/plan/plan.h"
#include "mxq/v1/quantization_service.pb.h"
#include "mxq/v1/tensor_service.pb.h"

namespace mxq {

// The bytes in one stream message. gRPC's default limit is 4 MiB.
inline constexpr int64_t kChunkBytes = 2 << 20;

// INVALID_ARGUMENT if `message`, or one inside it, has a field that this build does not know.
absl::Status RefuseUnknownFields(const google::protobuf::Message& message);

// INVALID_ARGUMENT for an unknown enum value, and as Plan::Create gives it.
absl::StatusOr<Plan> PlanOf(const v1::QuantizeSpec& spec);
absl::StatusOr<Plan> PlanOf(const v1::DequantizeSpec& spec);
absl::StatusOr<MatmulPlan> PlanOf(const v1::MatmulSpec& spec);

void ToProto(const Plan& plan, v1::QuantizeSpec& spec);
void ToProto(const Plan& plan, v1::DequantizeSpec& spec);
void ToProto(const Plan& plan, v1::QuantizeHeader& header);
void ToProto(const Plan& plan, v1::DequantizeHeader& header);
void ToProto(const MatmulPlan& plan, v1::MatmulSpec& spec);
void ToProto(const MatmulPlan& plan, v1::MatmulHeader& header);

v1::Part ToProto(Part part);
absl::StatusOr<Part> FromProto(v1::Part part);

v1::Statistics ToProto(const Statistics& statistics, const QuantizeSpec& spec);
Statistics FromProto(const v1::Statistics& statistics);

v1::GetServerInfoResponse ToProto(const ServerInfo& info);
ServerInfo FromProto(const v1::GetServerInfoResponse& response);

v1::TensorInfo ToProto(const TensorInfo& info);
TensorInfo FromProto(const v1::TensorInfo& tensor);

}  // namespace mxq
