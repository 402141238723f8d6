// Between a caller's callbacks and the bytes of messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "mxq/base/rope.h"
#include "mxq/base/status.h"
#include "mxq/proto/payload_writer.h"

namespace mxq {

// A slice that owns its `bytes`, which `fill(into)` writes unless there are none.
template <typename Filler>
absl::StatusOr<grpc::Slice> FillSlice(int64_t bytes, const Filler& fill) {
  if (bytes == 0) return grpc::Slice();
  const std::shared_ptr<std::byte[]> buffer = std::make_unique_for_overwrite<std::byte[]>(bytes);
  const std::span into(buffer.get(), bytes);
  MXQ_RETURN_IF_ERROR(fill(into));
  return Lend(into, buffer);
}

// Gives each piece of `bytes`, which start at `offset`, to `take(offset, piece)`.
template <typename Taker>
absl::Status HandOver(Rope bytes, int64_t offset, const Taker& take) {
  while (!bytes.empty()) {
    const Rope::Bytes piece = bytes.TakePiece();
    MXQ_RETURN_IF_ERROR(take(offset, piece));
    offset += std::ssize(piece);
  }
  return absl::OkStatus();
}

}  // namespace mxq
