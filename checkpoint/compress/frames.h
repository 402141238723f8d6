// A chunk as one zstd frame.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"

namespace mxq::checkpoint {

// Gathers the first byte of every value, then the second, and so on. A float's high byte takes few
// values and its low byte all, and zstd can use that only if they stand apart.
void SplitPlanes(std::span<const std::byte> values, int width, std::span<std::byte> planes);
void JoinPlanes(std::span<const std::byte> planes, int width, std::span<std::byte> values);

// Likewise for bf16, each value rotated left by a bit. One plane is then the exponent, and the
// other has the sign and the mantissa, which are noise. That saves 0.6% of a model.
void SplitRotated(std::span<const std::byte> values, int width, std::span<std::byte> planes);
void JoinRotated(std::span<const std::byte> planes, int width, std::span<std::byte> values);

// The room that Pack needs.
int64_t FrameBound(int64_t payload_bytes);

// Gives the part of `room` that the frame took. Each `run_bytes` of the payload are coded apart.
absl::StatusOr<std::span<std::byte>> Pack(std::span<const std::byte> payload, int64_t run_bytes,
                                          std::span<std::byte> room);

// An error unless the frame fills `payload` exactly.
absl::Status Unpack(std::span<const std::byte> frame, std::span<std::byte> payload);

}  // namespace mxq::checkpoint
