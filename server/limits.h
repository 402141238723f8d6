// The limits that the wire adds to those of a Plan.
#pragma once

#include <cstdint>

namespace mxq::server {

// Room for the fp32 input of the largest unary response.
inline constexpr int64_t kMaxRequestBytes = 16 << 20;

// What a client on a default channel accepts.
inline constexpr int64_t kMaxUnaryResponseBytes = 4 << 20;

}  // namespace mxq::server
