// Undoing what Payloads::Parse does, to compare its message with the generated parser's.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "mxq/proto/payload_reader.h"

namespace mxq::test {

inline void RedeemTickets(const Payloads& payloads, google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->type() == FieldDescriptor::TYPE_BYTES) {
      Rope rope = payloads.Of(reflection.GetString(message, field));
      std::string bytes(rope.size(), '\0');
      rope.TakeInto(std::as_writable_bytes(std::span(bytes)));
      reflection.SetString(&message, field, bytes);
    } else if (field->type() == FieldDescriptor::TYPE_MESSAGE && !field->is_repeated()) {
      RedeemTickets(payloads, *reflection.MutableMessage(&message, field));
    }
  }
}

}  // namespace mxq::test
