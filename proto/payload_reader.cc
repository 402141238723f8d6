#include "mxq/proto/payload_reader.h"

#include <cstring>
#include <new>
#include <optional>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/proto/wire_format.h"

namespace mxq {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

using Ticket = uint32_t;

// Also appends the varint to `copy` as it was encoded, for the generated parser to judge.
std::optional<uint64_t> TakeVarint(Rope& input, std::string& copy) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !input.empty(); shift += 7) {
    const auto byte = std::to_integer<uint8_t>(input.TakePiece(1).front());
    copy += static_cast<char>(byte);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Rewrites an encoded message with tickets in place of its `bytes` fields.
class Lifter {
 public:
  Lifter(std::vector<Rope>& ropes, int64_t budget) : ropes_(ropes), budget_(budget) {}

  // False if the input is malformed or over the budget. No type in mxq.v1 contains itself, so the
  // recursion is shallow.
  bool Lift(Rope input, const Descriptor& type, std::string& output) {
    int64_t open_groups = 0;  // The fields in a group are not the type's.
    while (!input.empty()) {
      const std::optional<uint64_t> tag = TakeVarint(input, output);
      if (!tag || !Spend(1)) return false;
      const auto wire_type = static_cast<WireType>(*tag & 7);
      open_groups +=
          int{wire_type == WireType::kBeginGroup} - int{wire_type == WireType::kEndGroup};
      const int number = static_cast<int>(static_cast<uint32_t>(*tag) >> 3);
      const FieldDescriptor* field = open_groups == 0 ? type.FindFieldByNumber(number) : nullptr;
      if (!LiftValue(input, wire_type, field, output)) return false;
    }
    return true;
  }

  bool over_budget() const { return budget_ < 0; }

 private:
  bool LiftValue(Rope& input, WireType wire_type, const FieldDescriptor* field,
                 std::string& output) {
    switch (wire_type) {
      case WireType::kVarint:
        return TakeVarint(input, output) && Spend(1);
      case WireType::kFixed64:
        return Copy(input, 8, output);
      case WireType::kFixed32:
        return Copy(input, 4, output);
      case WireType::kSized:
        return LiftSized(input, field, output);
      case WireType::kBeginGroup:
        return Spend(kObjectBytes);
      case WireType::kEndGroup:
        return true;
    }
    return false;
  }

  bool LiftSized(Rope& input, const FieldDescriptor* field, std::string& output) {
    std::string encoded_size;
    const std::optional<uint64_t> size = TakeVarint(input, encoded_size);
    if (!size || encoded_size.size() > kMaxSizeBytes || std::cmp_greater(*size, input.size())) {
      return false;
    }
    if ((field == nullptr || !field->is_packable()) && !Spend(kObjectBytes)) return false;
    Rope value = input.Take(static_cast<int64_t>(*size));
    std::string lifted;
    if (field != nullptr && field->type() == FieldDescriptor::TYPE_BYTES) {
      const auto ticket = static_cast<Ticket>(ropes_.size());
      ropes_.push_back(std::move(value));
      lifted.assign(reinterpret_cast<const char*>(&ticket), sizeof(ticket));
    } else if (field != nullptr && field->type() == FieldDescriptor::TYPE_MESSAGE) {
      if (!Lift(std::move(value), *field->message_type(), lifted)) return false;
    } else if (!Copy(value, value.size(), lifted)) {
      return false;
    }
    AppendVarint(lifted.size(), output);
    output += lifted;
    return true;
  }

  bool Copy(Rope& input, int64_t bytes, std::string& output) {
    if (input.size() < bytes || !Spend(bytes)) return false;
    output.resize(output.size() + bytes);
    input.TakeInto(std::as_writable_bytes(std::span(output).last(bytes)));
    return true;
  }

  bool Spend(int64_t bytes) { return (budget_ -= bytes) >= 0; }

  static constexpr size_t kMaxSizeBytes = 5;  // As in the generated parser.
  // A string, message or group of two bytes on the wire becomes an object on the heap.
  static constexpr int64_t kObjectBytes = 64;

  std::vector<Rope>& ropes_;
  int64_t budget_;
};

}  // namespace

absl::StatusOr<Payloads> Payloads::Parse(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                                         google::protobuf::Message& message) try {
  Payloads payloads;
  payloads.received_ = std::make_unique<Received>();
  auto& [owner, slices] = *payloads.received_;
  owner.Swap(&buffer);
  const bool received = owner.Dump(&slices).ok();
  Rope input;
  for (const grpc::Slice& slice : slices) {
    input.Append(std::as_bytes(std::span(slice.begin(), slice.size())));
  }
  Lifter lifter(payloads.ropes_, max_other_bytes);
  std::string lifted;
  if (received && lifter.Lift(std::move(input), *message.GetDescriptor(), lifted) &&
      message.ParseFromString(lifted)) {
    return payloads;
  }
  if (!lifter.over_budget()) return InvalidArgument("the message is no %s", message.GetTypeName());
  return InvalidArgument("%s has more than the limit of %d bytes besides tensor bytes",
                         message.GetTypeName(), max_other_bytes);
} catch (const std::bad_alloc&) {  // gRPC would call it UNIMPLEMENTED.
  return absl::ResourceExhaustedError("there is no memory to parse the message");
}

Rope Payloads::Of(const std::string& ticket) const {
  if (ticket.empty()) return {};  // The field was absent.
  Ticket index = 0;
  std::memcpy(&index, ticket.data(), sizeof(index));
  return ropes_[index];
}

}  // namespace mxq
