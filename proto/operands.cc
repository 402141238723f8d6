#include "mxq/proto/operands.h"

#include <utility>

#include "mxq/kernels/plan/matmul_parts.h"
#include "mxq/kernels/plan/names.h"

namespace mxq {
namespace {

const google::protobuf::FieldDescriptor* MatmulField(MatmulInput input) {
  return v1::MatmulRequest::descriptor()->FindFieldByName(FieldName(input));
}

void AddInline(int field, grpc::Slice content, PayloadWriter& message) {
  message.AddMessage(
      field, PayloadWriter().AddBytes(v1::Operand::kContentFieldNumber, std::move(content)));
}

}  // namespace

// A field is named as its part is, but dequantize requests leave out the direction.
const google::protobuf::FieldDescriptor& FieldOf(const google::protobuf::Descriptor& type,
                                                 Part part) {
  const std::string name = NameOf(part);
  const google::protobuf::FieldDescriptor* field = type.FindFieldByName(name);
  return field != nullptr ? *field : *type.FindFieldByName(name.substr(name.find('_') + 1));
}

std::string BytesField(const google::protobuf::Message& message, Part part) {
  return message.GetReflection()->GetString(message, &FieldOf(*message.GetDescriptor(), part));
}

void AddOperand(const google::protobuf::Descriptor& type, Part part, grpc::Slice content,
                PayloadWriter& message) {
  AddInline(FieldOf(type, part).number(), std::move(content), message);
}

const v1::Operand& OperandOf(const google::protobuf::Message& message, Part part) {
  return static_cast<const v1::Operand&>(
      message.GetReflection()->GetMessage(message, &FieldOf(*message.GetDescriptor(), part)));
}

v1::Operand& MutableOperand(google::protobuf::Message& message, Part part) {
  return static_cast<v1::Operand&>(
      *message.GetReflection()->MutableMessage(&message, &FieldOf(*message.GetDescriptor(), part)));
}

void AddOperand(MatmulInput input, grpc::Slice content, PayloadWriter& request) {
  AddInline(MatmulField(input)->number(), std::move(content), request);
}

void AddProduct(grpc::Slice content, PayloadWriter& response) {
  AddInline(v1::MatmulResponse::kProductFieldNumber, std::move(content), response);
}

const v1::Operand& OperandOf(const v1::MatmulRequest& request, MatmulInput input) {
  return static_cast<const v1::Operand&>(
      v1::MatmulRequest::GetReflection()->GetMessage(request, MatmulField(input)));
}

v1::Operand& MutableOperand(v1::MatmulRequest& request, MatmulInput input) {
  return static_cast<v1::Operand&>(
      *v1::MatmulRequest::GetReflection()->MutableMessage(&request, MatmulField(input)));
}

}  // namespace mxq
