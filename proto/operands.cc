#include "mxq/proto/operands.h"

#include <utility>

#include "mxq/base/status.h"

namespace mxq {
namespace {

using google::protobuf::Message;

const google::protobuf::FieldDescriptor* FieldAt(const Message& message, int field) {
  return message.GetDescriptor()->FindFieldByNumber(field);
}

}  // namespace

const v1::Operand& OperandAt(const Message& message, int field) {
  return static_cast<const v1::Operand&>(
      message.GetReflection()->GetMessage(message, FieldAt(message, field)));
}

v1::Operand& MutableOperandAt(Message& message, int field) {
  return static_cast<v1::Operand&>(
      *message.GetReflection()->MutableMessage(&message, FieldAt(message, field)));
}

std::string TicketAt(const Message& message, int field) {
  return message.GetReflection()->GetString(message, FieldAt(message, field));
}

void AddInlineOperand(int field, grpc::Slice content, PayloadWriter& message) {
  message.AddMessage(
      field, PayloadWriter().AddBytes(v1::Operand::kContentFieldNumber, std::move(content)));
}

absl::Status UnreadInput(const Message& request, int field) {
  return InvalidArgument("got %s, but this call takes none", FieldAt(request, field)->name());
}

}  // namespace mxq
