// A chunk as one zstd frame.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"

namespace mxq::checkpoint {

// Numbers have few repeats, and gain only from entropy coding. Text has many.
enum class Content : uint8_t { kNumbers, kText };

// Gives the part of `room` that the frame took, or nothing, as soon as it is seen not to fit. Each
// `run_bytes` of the payload are coded apart.
absl::StatusOr<std::optional<std::span<std::byte>>> Pack(std::span<const std::byte> payload,
                                                         Content content, int64_t run_bytes,
                                                         std::span<std::byte> room);

// An error unless the frame fills `payload` exactly.
absl::Status Unpack(std::span<const std::byte> frame, std::span<std::byte> payload);

}  // namespace mxq::checkpoint
