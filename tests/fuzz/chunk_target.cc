// The input is a letter for the type, and then values. The first half of those is the base.

#include <algorithm>
#include <cmath>
#include <vector>

#include "mxq/checkpoint/compress/contest.h"
#include "mxq/checkpoint/compress/frames.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/hollow_worker.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

using checkpoint::ChunkBytes;
using checkpoint::ChunkCodec;
using checkpoint::ChunkEncoding;
using checkpoint::Contest;
using checkpoint::StoredType;
using Bytes = std::vector<std::byte>;

Bytes Decode(const Contest::Winner& stored, const ChunkBytes& chunk) {
  const ChunkCodec& codec = CodecOf(stored.encoding);
  Bytes payload(codec.payload_bytes(chunk.type, std::ssize(chunk.values)));
  MXQ_REQUIRE(stored.packed == (stored.bytes.size() < payload.size()));
  if (stored.packed) {
    Must(checkpoint::Unpack(stored.bytes, payload));
  } else {
    std::ranges::copy(stored.bytes, payload.begin());
    if (codec.is_reordering()) return payload;
  }
  Bytes values(chunk.base.begin(), chunk.base.end());
  HollowWorker worker;
  Must(codec.decode(worker, {chunk.type, values, payload}));
  return values;
}

void CheckIsNear(const ChunkBytes& chunk, const Bytes& decoded) {
  for (size_t at = 0; at < decoded.size(); at += WidthOf(chunk.type)) {
    float want = 0;
    float got = 0;
    Widen(chunk.type, &chunk.values[at], {&want, 1});
    Widen(chunk.type, &decoded[at], {&got, 1});
    MXQ_REQUIRE(std::signbit(got) == std::signbit(want));
    if (std::isnormal(want)) {
      MXQ_REQUIRE(std::abs(got - want) <= std::abs(want) / 16);
    } else {
      MXQ_REQUIRE((got == 0) == (want == 0) && std::isnan(got) == std::isnan(want) &&
                  std::isinf(got) == std::isinf(want));
    }
  }
}

}  // namespace

void FuzzChunk(std::string_view input) {
  if (input.empty()) return;
  const auto type = static_cast<StoredType>(static_cast<uint8_t>(input.front()) %
                                            EnumNames<StoredType>::kNames.size());
  const std::span all = std::as_bytes(std::span(input.substr(1)));
  const size_t bytes = all.size() / 2 / WidthOf(type) * WidthOf(type);
  if (bytes == 0) return;
  Bytes values(all.end() - std::ssize(all.last(bytes)), all.end());
  const ChunkBytes chunk = {.type = type, .values = values, .base = all.first(bytes)};

  HollowWorker shared;
  Contest of_all(shared, chunk, /*zstd=*/true);
  size_t least = bytes;
  for (size_t i = 0; i < EnumNames<ChunkEncoding>::kNames.size(); ++i) {
    const auto encoding = static_cast<ChunkEncoding>(i);
    if (!CodecOf(encoding).suits(type)) continue;
    HollowWorker worker;
    Contest alone(worker, chunk, /*zstd=*/true);
    Must(alone.Enter(encoding));
    const Bytes decoded = Decode(alone.winner(), chunk);
    if (encoding == ChunkEncoding::kE8M3) CheckIsNear(chunk, decoded);
    if (CodecOf(encoding).rounds_to != nullptr) continue;
    MXQ_REQUIRE(decoded == values);
    least = std::min(least, alone.winner().bytes.size());
    Must(of_all.Enter(encoding));
  }
  MXQ_REQUIRE(of_all.winner().bytes.size() == least);
  MXQ_REQUIRE(Decode(of_all.winner(), chunk) == values);
}

}  // namespace mxq::fuzz
