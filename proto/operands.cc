#include "mxq/proto/operands.h"

#include <utility>

#include "mxq/kernels/plan/names.h"

namespace mxq {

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
  message.AddMessage(
      FieldOf(type, part).number(),
      PayloadWriter().AddBytes(v1::Operand::kContentFieldNumber, std::move(content)));
}

const v1::Operand& OperandOf(const google::protobuf::Message& message, Part part) {
  return static_cast<const v1::Operand&>(
      message.GetReflection()->GetMessage(message, &FieldOf(*message.GetDescriptor(), part)));
}

v1::Operand& MutableOperand(google::protobuf::Message& message, Part part) {
  return static_cast<v1::Operand&>(
      *message.GetReflection()->MutableMessage(&message, &FieldOf(*message.GetDescriptor(), part)));
}

}  // namespace mxq
