// What fills a ServerInfo, and walks over its limits.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "mxq/kernels/plan/info.h"

namespace mxq {

// Each limit by its name on the wire.
inline constexpr auto kNamedLimits = std::to_array<std::pair<const char*, int64_t Limits::*>>({
    {"max_rank", &Limits::max_rank},
    {"max_values", &Limits::max_values},
    {"max_groups", &Limits::max_groups},
    {"max_tiled_rows", &Limits::max_tiled_rows},
    {"max_tiled_cols", &Limits::max_tiled_cols},
    {"max_request_bytes", &Limits::max_request_bytes},
    {"max_unary_response_bytes", &Limits::max_unary_response_bytes},
    {"max_scales_ahead_bytes", &Limits::max_scales_ahead_bytes},
    {"max_spec_bytes", &Limits::max_spec_bytes},
    {"max_streams", &Limits::max_streams},
    {"max_queued_calls", &Limits::max_queued_calls},
    {"max_queue_seconds", &Limits::max_queue_seconds},
    {"max_idle_seconds", &Limits::max_idle_seconds},
    {"max_resident_tensors", &Limits::max_resident_tensors},
    {"max_ttl_seconds", &Limits::max_ttl_seconds},
});

// How a server's RESOURCE_EXHAUSTED starts if it will last until somebody deletes a tensor.
inline constexpr char kNoRoomForTensor[] = "no room for a resident tensor";

// The version, limits and features of this build, with `devices`.
ServerInfo DescribeBuild(std::vector<DeviceInfo> devices);

}  // namespace mxq
