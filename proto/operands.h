// Which field of a request or a response holds which part.
#pragma once

#include <string>

#include "mxq/kernels/plan/matmul_input.h"
#include "mxq/kernels/plan/matmul_parts.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/v1/quantization_service.pb.h"

namespace mxq {

// The messages of an operation.
struct QuantizeMessages {
  static constexpr char kName[] = "Quantize";
  static constexpr bool kHasStatistics = true;
  using Request = v1::QuantizeRequest;
  using Response = v1::QuantizeResponse;
  using StreamRequest = v1::StreamQuantizeRequest;
  using StreamResponse = v1::StreamQuantizeResponse;
};

struct DequantizeMessages {
  static constexpr char kName[] = "Dequantize";
  static constexpr bool kHasStatistics = false;
  using Request = v1::DequantizeRequest;
  using Response = v1::DequantizeResponse;
  using StreamRequest = v1::StreamDequantizeRequest;
  using StreamResponse = v1::StreamDequantizeResponse;
};

// The field for `part` in a message of this type: an Operand, or in a stream request, `bytes`.
const google::protobuf::FieldDescriptor& FieldOf(const google::protobuf::Descriptor& type,
                                                 Part part);

// The ticket in a stream request's field.
std::string BytesField(const google::protobuf::Message& message, Part part);

// Adds an inline Operand to a message of this type.
void AddOperand(const google::protobuf::Descriptor& type, Part part, grpc::Slice content,
                PayloadWriter& message);

const v1::Operand& OperandOf(const google::protobuf::Message& message, Part part);
v1::Operand& MutableOperand(google::protobuf::Message& message, Part part);

// The same for a matmul.
void AddOperand(MatmulInput input, grpc::Slice content, PayloadWriter& request);
void AddProduct(grpc::Slice content, PayloadWriter& response);
const v1::Operand& OperandOf(const v1::MatmulRequest& request, MatmulInput input);
v1::Operand& MutableOperand(v1::MatmulRequest& request, MatmulInput input);

}  // namespace mxq
