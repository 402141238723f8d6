// The input is a byte that picks a message's type, one for the size of its slices, and the message.
// The payload reader must agree with the generated parser on whether it is valid and what it says.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "mxq/proto/mapping.h"
#include "mxq/proto/payload_reader.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/targets.h"
#include "mxq/tests/harness/tickets.h"

namespace mxq::fuzz {
namespace {

using google::protobuf::Message;

// From the services, so that a new RPC is covered too.
std::vector<const Message*> RequestsAndResponses() {
  std::vector<const Message*> prototypes;
  for (const auto* file : {v1::Chunk::descriptor()->file(), v1::TensorInfo::descriptor()->file()}) {
    for (int i = 0; i < file->service(0)->method_count(); ++i) {
      const auto& method = *file->service(0)->method(i);
      for (const auto* type : {method.input_type(), method.output_type()}) {
        prototypes.push_back(
            google::protobuf::MessageFactory::generated_factory()->GetPrototype(type));
      }
    }
  }
  return prototypes;
}

// Each slice is an allocation of its own, so that ASan sees a read past it.
grpc::ByteBuffer InSlices(std::string_view bytes, size_t slice_bytes) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
    const std::string_view piece = bytes.substr(at, slice_bytes);
    char* copy = new char[piece.size()];
    std::ranges::copy(piece, copy);
    slices.emplace_back(copy, piece.size(), [](void* held) { delete[] static_cast<char*>(held); });
  }
  return {slices.data(), slices.size()};
}

}  // namespace

void FuzzPayload(std::string_view input) {
  static const std::vector<const Message*> kPrototypes = RequestsAndResponses();
  const google::protobuf::LogSilencer about_bad_utf8;
  if (input.size() < 2) return;
  const Message& prototype = *kPrototypes[static_cast<uint8_t>(input[0]) % kPrototypes.size()];
  const size_t slice_bytes = 1 + static_cast<uint8_t>(input[1]);
  input.remove_prefix(2);

  const std::unique_ptr<Message> expected(prototype.New());
  const std::unique_ptr<Message> got(prototype.New());
  grpc::ByteBuffer buffer = InSlices(input, slice_bytes);
  const absl::StatusOr<Payloads> payloads = Payloads::Parse(buffer, INT64_MAX, *got);
  MXQ_REQUIRE(Accepted(payloads) == expected->ParseFromString(std::string(input)));
  if (!payloads.ok()) return;
  const size_t other_bytes = got->ByteSizeLong();
  test::RedeemTickets(*payloads, *got);
  MXQ_REQUIRE(got->SerializeAsString() == expected->SerializeAsString());
  Accepted(RefuseUnknownFields(*got));

  // What the limit lets through cannot be much larger than the limit.
  constexpr size_t kLimit = 256;
  constexpr size_t kMaxVarintBytes = 10;
  buffer = InSlices(input, slice_bytes);
  if (Accepted(Payloads::Parse(buffer, kLimit, *got))) {
    MXQ_REQUIRE(other_bytes <= kLimit * kMaxVarintBytes);
  }
}

}  // namespace mxq::fuzz
