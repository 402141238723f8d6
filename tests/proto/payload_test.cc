// The payload codec against the generated one.

#include <gmock/gmock.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "mxq/proto/payload_reader.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/proto/wire_format.h"
#include "mxq/tests/harness/tickets.h"
#include "mxq/v1/quantization_service.pb.h"
#include "mxq/v1/tensor_service.pb.h"

namespace mxq::test {
namespace {

using Random = std::mt19937;

// Fields of every wire type, in any order and with repeats, mostly with numbers that are in use.
std::string RandomFields(Random& random, int depth) {
  std::string fields;
  for (int count = random() % 5; count > 0; --count) {
    const uint64_t tag = (1 + random() % 7) << 3;
    const auto add_tag = [&](WireType type) { AppendVarint(tag | static_cast<int>(type), fields); };
    const int kind = random() % 16;
    if (kind < 11) {
      const std::string value =
          depth > 0 && kind < 7 ? RandomFields(random, depth - 1)
                                : std::string(random() % 3 * 70, static_cast<char>(random() % 140));
      add_tag(WireType::kSized);
      AppendVarint(value.size(), fields);
      fields += value;
    } else if (kind < 14) {
      add_tag(WireType::kVarint);
      AppendVarint(uint64_t{random()} << random() % 64 >> 20, fields);
    } else if (kind == 14) {
      const bool wide = random() % 2 == 0;
      add_tag(wide ? WireType::kFixed64 : WireType::kFixed32);
      fields.append(wide ? 8 : 4, 'f');
    } else {
      add_tag(WireType::kBeginGroup);
      if (depth > 0) fields += RandomFields(random, depth - 1);
      add_tag(WireType::kEndGroup);
    }
  }
  return fields;
}

void Damage(std::string& bytes, Random& random) {
  if (bytes.empty()) return;
  const size_t at = random() % bytes.size();
  switch (random() % 3) {
    case 0:
      return bytes.resize(at);
    case 1:
      bytes[at] = static_cast<char>(random());
      return;
    default:  // A varint that ends here gets longer than it need be.
      bytes[at] |= '\x80';
      bytes.insert(at + 1, std::string(random() % 9, '\x80') + '\0');
  }
}

grpc::ByteBuffer CutAnywhere(const std::string& bytes, Random& random) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slices.back().size()) {
    slices.emplace_back(bytes.substr(at, 1 + random() % 60));
  }
  return {slices.data(), slices.size()};
}

template <typename Type>
class PayloadReading : public testing::Test {};

using Types = testing::Types<v1::QuantizeRequest, v1::QuantizeResponse, v1::StreamDequantizeRequest,
                             v1::StreamQuantizeResponse, v1::WriteTensorRequest>;
TYPED_TEST_SUITE(PayloadReading, Types);

TYPED_TEST(PayloadReading, AgreesWithTheGeneratedParserOnAnyInput) {
  const google::protobuf::LogSilencer about_bad_utf8;
  Random random(1);
  constexpr int kRounds = 30'000;
  int valid = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string bytes = RandomFields(random, 3);
    if (round % 2 == 0) Damage(bytes, random);
    TypeParam expected;
    TypeParam got;
    grpc::ByteBuffer buffer = CutAnywhere(bytes, random);
    const absl::StatusOr<Payloads> payloads = Payloads::Parse(buffer, 1 << 20, got);
    ASSERT_EQ(payloads.ok(), expected.ParseFromString(bytes)) << absl::BytesToHexString(bytes);
    if (!payloads.ok()) continue;
    ++valid;
    RedeemTickets(*payloads, got);
    ASSERT_EQ(got.SerializeAsString(), expected.SerializeAsString())
        << absl::BytesToHexString(bytes);
  }
  EXPECT_GT(valid, kRounds / 5);
  EXPECT_LT(valid, kRounds * 4 / 5);
}

TEST(Payloads, AreNeitherCopiedNorReleasedEarly) {
  const std::string content(300'000, 'c');
  auto hold = std::make_shared<int>();
  const std::weak_ptr<int> held = hold;
  v1::StreamQuantizeResponse expected;
  expected.mutable_chunk()->set_offset(77);
  PayloadWriter chunk(expected.chunk());
  chunk.AddBytes(v1::Chunk::kContentFieldNumber,
                 Lend(std::as_bytes(std::span(content)), std::move(hold)));
  grpc::ByteBuffer buffer = PayloadWriter().AddMessage(expected.kChunkFieldNumber, chunk).Finish();
  chunk = {};

  expected.mutable_chunk()->set_content(content);
  grpc::Slice flat;
  ASSERT_TRUE(buffer.DumpToSingleSlice(&flat).ok());
  EXPECT_TRUE(std::string(flat.begin(), flat.end()) == expected.SerializeAsString());
  {
    v1::StreamQuantizeResponse got;
    const Payloads payloads = Payloads::Parse(buffer, 200, got).value();
    const Rope::Bytes piece = payloads.Of(got.chunk().content()).TakePiece();
    EXPECT_EQ(static_cast<const void*>(piece.data()), content.data());
    EXPECT_EQ(piece.size(), content.size());
    EXPECT_FALSE(held.expired());
  }
  EXPECT_TRUE(held.expired());
}

}  // namespace
}  // namespace mxq::test
