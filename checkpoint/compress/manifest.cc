#include "mxq/checkpoint/compress/manifest.h"

#include <algorithm>

namespace mxq::checkpoint {

int64_t StoredChunk::bytes() const {
  int64_t total = 0;
  for (const Run& run : runs) total += run.bytes;
  return total;
}

int64_t CompressedTensor::stored_bytes() const {
  int64_t total = 0;
  for (const StoredChunk& chunk : chunks) total += chunk.bytes();
  return total;
}

bool CompressedTensor::TakesBase() const {
  return std::ranges::any_of(chunks, &ChunkCodec::takes_base, &StoredChunk::codec);
}

const char* CompressedTensor::RoundedTo() const {
  for (const StoredChunk& chunk : chunks) {
    if (chunk.codec().rounds_to != nullptr) return chunk.codec().rounds_to;
  }
  return nullptr;
}

ChunkLayout::ChunkLayout(const StoredTensor& original, int64_t chunk_bytes, int64_t index)
    : type(original.type),
      at(index * chunk_bytes),
      bytes(std::min(chunk_bytes, original.bytes - at)) {}

}  // namespace mxq::checkpoint
