#include "mxq/checkpoint/compress/frames.h"

#include <algorithm>
#include <memory>
#include <type_traits>

#include "absl/strings/str_format.h"
#include "zstd.h"

namespace mxq::checkpoint {
namespace {

// With the width as a constant, the loops below vectorize.
template <typename Function>
void WithWidth(int width, const Function& function) {
  if (width == 2) return function(std::integral_constant<size_t, 2>());
  if (width == 4) return function(std::integral_constant<size_t, 4>());
  if (width == 8) return function(std::integral_constant<size_t, 8>());
  function(std::integral_constant<size_t, 1>());
}

// Weights have few repeats, so the gain is all in entropy coding. Chance matches make that worse as
// well as slower, so only long ones are looked for, in a small table.
ZSTD_CCtx* ThreadPacker() {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> kContext(
      ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_reset(kContext.get(), ZSTD_reset_session_only);
  ZSTD_CCtx_setParameter(kContext.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(kContext.get(), ZSTD_c_minMatch, 7);
  ZSTD_CCtx_setParameter(kContext.get(), ZSTD_c_hashLog, 6);
  return kContext.get();
}

const char* ProblemOf(size_t result) {
  return ZSTD_isError(result) != 0 ? ZSTD_getErrorName(result) : "it has the wrong size";
}

}  // namespace

void SplitPlanes(std::span<const std::byte> values, int width, std::span<std::byte> planes) {
  WithWidth(width, [&](auto bytes) {
    const std::byte* const from = values.data();
    const size_t count = values.size() / bytes;
    for (size_t plane = 0; plane < bytes; ++plane) {
      std::byte* const to = planes.data() + plane * count;
      for (size_t i = 0; i < count; ++i) to[i] = from[i * bytes + plane];
    }
  });
}

void JoinPlanes(std::span<const std::byte> planes, int width, std::span<std::byte> values) {
  WithWidth(width, [&](auto bytes) {
    const std::byte* const from = planes.data();
    std::byte* const to = values.data();
    const size_t count = values.size() / bytes;
    for (size_t i = 0; i < count; ++i) {
      for (size_t plane = 0; plane < bytes; ++plane) {
        to[i * bytes + plane] = from[plane * count + i];
      }
    }
  });
}

void SplitRotated(std::span<const std::byte> values, int /*width*/, std::span<std::byte> planes) {
  const size_t count = values.size() / 2;
  const std::byte* const from = values.data();
  std::byte* const noise = planes.data();
  std::byte* const exponents = noise + count;
  for (size_t i = 0; i < count; ++i) {
    const std::byte low = from[2 * i];
    const std::byte high = from[2 * i + 1];
    noise[i] = low << 1 | high >> 7;
    exponents[i] = high << 1 | low >> 7;
  }
}

void JoinRotated(std::span<const std::byte> planes, int /*width*/, std::span<std::byte> values) {
  const size_t count = values.size() / 2;
  const std::byte* const from = planes.data();
  std::byte* const to = values.data();
  for (size_t i = 0; i < count; ++i) {
    const std::byte noise = from[i];
    const std::byte exponent = from[count + i];
    to[2 * i] = noise >> 1 | exponent << 7;
    to[2 * i + 1] = exponent >> 1 | noise << 7;
  }
}

int64_t FrameBound(int64_t payload_bytes) {
  constexpr int64_t kRunHeaders = 64;
  return static_cast<int64_t>(ZSTD_compressBound(payload_bytes)) + kRunHeaders;
}

absl::StatusOr<std::span<std::byte>> Pack(std::span<const std::byte> payload, int64_t run_bytes,
                                          std::span<std::byte> room) {
  ZSTD_CCtx* const packer = ThreadPacker();
  ZSTD_CCtx_setPledgedSrcSize(packer, payload.size());
  ZSTD_outBuffer out = {room.data(), room.size(), 0};
  while (!payload.empty()) {
    ZSTD_inBuffer in = {payload.data(), std::min<size_t>(run_bytes, payload.size()), 0};
    payload = payload.subspan(in.size);
    const size_t left =
        ZSTD_compressStream2(packer, &out, &in, payload.empty() ? ZSTD_e_end : ZSTD_e_flush);
    if (left != 0) return absl::InternalError(absl::StrFormat("zstd failed: %s", ProblemOf(left)));
  }
  return room.first(out.pos);
}

absl::Status Unpack(std::span<const std::byte> frame, std::span<std::byte> payload) {
  const size_t size = ZSTD_decompress(payload.data(), payload.size(), frame.data(), frame.size());
  if (size == payload.size()) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("a zstd frame is invalid: %s", ProblemOf(size)));
}

}  // namespace mxq::checkpoint
