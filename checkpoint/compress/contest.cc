#include "mxq/checkpoint/compress/contest.h"

#include <algorithm>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/frames.h"

namespace mxq::checkpoint {

using Buffer = Worker::Buffer;

absl::StatusOr<Contest::Entrant> Contest::Encode(ChunkEncoding encoding) {
  const ChunkCodec& codec = CodecOf(encoding);
  Entrant entrant = {encoding, chunk_};
  entrant.chunk.payload =
      worker_.Borrow(Buffer::kPayload, codec.payload_bytes(chunk_.type, std::ssize(chunk_.values)));
  if (codec.is_reordering() && !zstd_) return entrant;
  MXQ_ASSIGN_OR_RETURN(entrant.statistics, codec.encode(worker_, entrant.chunk));
  return entrant;
}

absl::Status Contest::Enter(const Entrant& entrant) {
  const ChunkEncoding encoding = entrant.encoding;
  const std::span payload = entrant.chunk.payload;
  const std::span room = worker_.Borrow(room_, std::ssize(payload));
  // A reader tells a frame by its size, which is never that of the payload.
  const int64_t most_packed = std::min(MostFor(encoding), std::ssize(payload) - 1);
  if (zstd_ && most_packed > 0) {
    const bool is_text = encoding == ChunkEncoding::kText;
    // A plane has a byte for each value, and so have the first parts of the rounded forms.
    const int64_t run_bytes = std::ssize(chunk_.values) / (is_text ? 1 : WidthOf(chunk_.type));
    MXQ_ASSIGN_OR_RETURN(const auto frame,
                         Pack(payload, is_text ? Content::kText : Content::kNumbers, run_bytes,
                              room.first(most_packed)));
    if (frame) {
      Crown({encoding, *frame, /*packed=*/true});
      return absl::OkStatus();
    }
  }
  if (std::ssize(payload) > MostFor(encoding)) return absl::OkStatus();
  if (CodecOf(encoding).is_reordering()) {
    Crown({encoding, chunk_.values, /*packed=*/false});
  } else {
    std::ranges::copy(payload, room.begin());
    Crown({encoding, room, /*packed=*/false});
  }
  return absl::OkStatus();
}

absl::Status Contest::Enter(ChunkEncoding encoding) {
  MXQ_ASSIGN_OR_RETURN(const Entrant entrant, Encode(encoding));
  return Enter(entrant);
}

void Contest::Crown(const Winner& winner) {
  winner_ = winner;
  score_ = std::ssize(winner.bytes) + CostOf(winner.encoding);
  room_ = room_ == Buffer::kFrame ? Buffer::kRivalFrame : Buffer::kFrame;
}

}  // namespace mxq::checkpoint
