#include "mxq/checkpoint/compress/frames.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "zstd.h"
#include "zstd_errors.h"

namespace mxq::checkpoint {
namespace {

bool IsShortage(size_t result) { return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation; }

absl::Status OutOfMemory() { return absl::ResourceExhaustedError("out of memory"); }

// Chance matches make numbers larger as well as slower, so only long ones are looked for.
void TuneForNumbers(ZSTD_CCtx* packer) {
  ZSTD_CCtx_setParameter(packer, ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(packer, ZSTD_c_minMatch, 7);
  ZSTD_CCtx_setParameter(packer, ZSTD_c_hashLog, 6);
}

}  // namespace

absl::StatusOr<std::optional<std::span<std::byte>>> Pack(std::span<const std::byte> payload,
                                                         Content content, int64_t run_bytes,
                                                         std::span<std::byte> room) {
  ZSTD_CCtx* const packer = ZSTD_createCCtx();
  if (packer == nullptr) return OutOfMemory();
  const absl::Cleanup free = [packer] { ZSTD_freeCCtx(packer); };
  if (content == Content::kNumbers) TuneForNumbers(packer);
  ZSTD_CCtx_setPledgedSrcSize(packer, payload.size());
  ZSTD_outBuffer out = {room.data(), room.size(), 0};
  while (!payload.empty()) {
    ZSTD_inBuffer in = {payload.data(), std::min<size_t>(run_bytes, payload.size()), 0};
    payload = payload.subspan(in.size);
    const size_t left =
        ZSTD_compressStream2(packer, &out, &in, payload.empty() ? ZSTD_e_end : ZSTD_e_flush);
    if (IsShortage(left)) return OutOfMemory();
    if (ZSTD_isError(left) != 0) {
      return absl::InternalError(absl::StrFormat("zstd failed: %s", ZSTD_getErrorName(left)));
    }
    if (left > 0 || in.pos < in.size) return std::nullopt;
  }
  return room.first(out.pos);
}

absl::Status Unpack(std::span<const std::byte> frame, std::span<std::byte> payload) {
  const size_t size = ZSTD_decompress(payload.data(), payload.size(), frame.data(), frame.size());
  if (size == payload.size()) return absl::OkStatus();
  if (IsShortage(size)) return OutOfMemory();
  return absl::DataLossError(
      absl::StrFormat("a zstd frame is invalid: %s",
                      ZSTD_isError(size) != 0 ? ZSTD_getErrorName(size) : "it has the wrong size"));
}

}  // namespace mxq::checkpoint
