#include "mxq/checkpoint/compress/encodings.h"

#include "mxq/checkpoint/compress/frames.h"

namespace mxq::checkpoint {
namespace {

constexpr const BlockFormat& kMxfp8Format = BlockFormatOf(Format::kMxfp8);

int64_t SameBytes(StoredType /*type*/, int64_t bytes) { return bytes; }

template <auto kSplit>
absl::StatusOr<Statistics> SplitChunk(Client& /*client*/, const ChunkBytes& chunk) {
  kSplit(chunk.values, WidthOf(chunk.type), chunk.payload);
  return Statistics();
}

template <auto kJoin>
absl::StatusOr<Statistics> JoinChunk(Client& /*client*/, const ChunkBytes& chunk) {
  kJoin(chunk.payload, WidthOf(chunk.type), chunk.values);
  return Statistics();
}

// Blocks run over the flattened values, so that every shape shrinks alike.
Plan PlanOfChunk(Operation operation, StoredType type, int64_t bytes) {
  const Encoding flat = {.shape = {bytes / WidthOf(type)}, .element = Element::kE4M3};
  if (operation == Operation::kDequantize)
    return *Plan::Create(DequantizeSpec{flat, *AsDtype(type)});
  return *Plan::Create(
      QuantizeSpec{.encoding = flat, .dtype = *AsDtype(type), .report_errors = true});
}

int64_t QuantizedBytes(StoredType type, int64_t bytes) {
  return PlanOfChunk(Operation::kQuantize, type, bytes).output_bytes();
}

// The payload is the data, and then the scales.
template <Operation kOperation>
absl::StatusOr<Statistics> RunChunk(Client& client, const ChunkBytes& chunk) {
  const Plan plan = PlanOfChunk(kOperation, chunk.type, std::ssize(chunk.values));
  OutputBytes parts;
  parts[Part::kValues] = chunk.values;
  parts[Part::kRowwiseData] = chunk.payload.first(plan.bytes(Part::kRowwiseData));
  parts[Part::kRowwiseScales] = chunk.payload.last(plan.bytes(Part::kRowwiseScales));
  InputBytes inputs;
  for (const Part part : plan.inputs()) inputs[part] = parts[part];
  return client.Run(plan, inputs, parts);
}

// In the order of TensorEncoding.
constexpr ChunkCodec kChunkCodecs[] = {
    {nullptr, [](StoredType /*any*/) { return true; }, SameBytes, SplitChunk<SplitPlanes>,
     JoinChunk<JoinPlanes>},
    {nullptr, [](StoredType type) { return type == StoredType::kBf16; }, SameBytes,
     SplitChunk<SplitRotated>, JoinChunk<JoinRotated>},
    {&kMxfp8Format, [](StoredType type) { return AsDtype(type).has_value(); }, QuantizedBytes,
     RunChunk<Operation::kQuantize>, RunChunk<Operation::kDequantize>},
};

}  // namespace

const ChunkCodec& CodecOf(TensorEncoding encoding) {
  return kChunkCodecs[static_cast<size_t>(encoding)];
}

}  // namespace mxq::checkpoint
