#include "mxq/checkpoint/compress/encodings.h"

#include <algorithm>
#include <array>

#include "mxq/checkpoint/compress/e8m3.h"
#include "mxq/checkpoint/compress/planes.h"
#include "mxq/checkpoint/compress/words.h"
#include "mxq/checkpoint/safetensors/floats.h"

namespace mxq::checkpoint {
namespace {

using Coded = absl::StatusOr<Statistics>;

constexpr const BlockFormat& kMxfp8Format = BlockFormatOf(Format::kMxfp8);

bool IsAny(StoredType /*type*/) { return true; }

template <StoredType... kTypes>
bool IsOneOf(StoredType type) {
  return ((type == kTypes) || ...);
}

int64_t SameBytes(StoredType /*type*/, int64_t bytes) { return bytes; }

int64_t ShortenedBytes(StoredType type, int64_t bytes) { return E8M3Bytes(bytes / WidthOf(type)); }

void Copy(std::span<const std::byte> from, int /*width*/, std::span<std::byte> to) {
  std::ranges::copy(from, to.begin());
}

template <auto kEncode>
Coded EncodeBy(Worker& /*worker*/, const ChunkBytes& chunk) {
  kEncode(chunk.values, WidthOf(chunk.type), chunk.payload);
  return Statistics();
}

template <auto kDecode>
Coded DecodeBy(Worker& /*worker*/, const ChunkBytes& chunk) {
  kDecode(chunk.payload, WidthOf(chunk.type), chunk.values);
  return Statistics();
}

std::span<std::byte> ScratchFor(Worker& worker, const ChunkBytes& chunk) {
  return worker.Borrow(Worker::Buffer::kScratch, std::ssize(chunk.values));
}

Coded EncodeDifference(Worker& worker, const ChunkBytes& chunk) {
  const std::span differences = ScratchFor(worker, chunk);
  Subtract(chunk.values, chunk.base, WidthOf(chunk.type), differences);
  SplitPlanes(differences, WidthOf(chunk.type), chunk.payload);
  return Statistics();
}

Coded DecodeDifference(Worker& worker, const ChunkBytes& chunk) {
  const std::span differences = ScratchFor(worker, chunk);
  JoinPlanes(chunk.payload, WidthOf(chunk.type), differences);
  AddDifferences(differences, WidthOf(chunk.type), chunk.values);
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
Coded RunChunk(Worker& worker, const ChunkBytes& chunk) {
  const Plan plan = PlanOfChunk(kOperation, chunk.type, std::ssize(chunk.values));
  OutputBytes parts;
  parts[Part::kValues] = chunk.values;
  parts[Part::kRowwiseData] = chunk.payload.first(plan.bytes(Part::kRowwiseData));
  parts[Part::kRowwiseScales] = chunk.payload.last(plan.bytes(Part::kRowwiseScales));
  InputBytes inputs;
  for (const Part part : plan.inputs()) inputs[part] = parts[part];
  return worker.client().Run(plan, inputs, parts);
}

Coded EncodeChange(Worker& worker, const ChunkBytes& chunk) {
  const std::span scratch = ScratchFor(worker, chunk);
  const Words<const float> values(chunk.values);
  const Words<const float> base(chunk.base);
  const Words<float> changes(scratch);
  for (size_t i = 0; i < values.size(); ++i) changes.Set(i, values[i] - base[i]);
  return RunChunk<Operation::kQuantize>(worker, {chunk.type, scratch, chunk.payload});
}

// Not by the client: a writer decodes each chunk to check it, and should not fetch it from a
// server.
Coded DecodeChange(Worker& /*worker*/, const ChunkBytes& chunk) {
  constexpr size_t kBlock = kMxfp8Format.block.cols;
  const Words<float> values(chunk.values);
  const std::byte* const scales = &chunk.payload[values.size()];
  for (size_t first = 0; first < values.size(); first += kBlock) {
    std::array<float, kBlock> room;
    const std::span elements = std::span(room).first(std::min(kBlock, values.size() - first));
    float scale = 0;
    Widen(StoredType::kF8E4M3, &chunk.payload[first], elements);
    Widen(StoredType::kF8E8M0, scales + first / kBlock, {&scale, 1});
    for (size_t i = 0; i < elements.size(); ++i) {
      values.Set(first + i, values[first + i] + elements[i] * scale);
    }
  }
  return Statistics();
}

using enum StoredType;

// In the order of ChunkEncoding.
constexpr ChunkCodec kChunkCodecs[] = {
    {nullptr, false, IsAny, SameBytes, EncodeBy<SplitPlanes>, DecodeBy<JoinPlanes>},
    {nullptr, false, IsOneOf<kBf16>, SameBytes, EncodeBy<SplitRotated>, DecodeBy<JoinRotated>},
    {nullptr, false, IsAny, SameBytes, EncodeBy<Copy>, DecodeBy<Copy>},
    {nullptr, true, IsAny, SameBytes, EncodeDifference, DecodeDifference},
    {kMxfp8Format.name, false, IsOneOf<kBf16, kF16, kF32>, QuantizedBytes,
     RunChunk<Operation::kQuantize>, RunChunk<Operation::kDequantize>},
    {"3 bits of mantissa", false, IsOneOf<kBf16, kF32>, ShortenedBytes, EncodeBy<EncodeE8M3>,
     DecodeBy<DecodeE8M3>},
    {"MXFP8 of the change", true, IsOneOf<kF32>, QuantizedBytes, EncodeChange, DecodeChange},
};

}  // namespace

const ChunkCodec& CodecOf(ChunkEncoding encoding) {
  return kChunkCodecs[static_cast<size_t>(encoding)];
}

}  // namespace mxq::checkpoint
