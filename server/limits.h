// The limits that the wire adds to those of a Plan.
#pragma once

#include <cstdint>

namespace mxq::server {

// Room for the fp32 input of the largest unary response.
inline constexpr int64_t kMaxRequestBytes = 16 << 20;

// gRPC refuses a longer one itself, which nothing can count; but Intake has done so by then.
inline constexpr int64_t kMaxDeliveredBytes = 256 << 20;

// What a client on a default channel accepts.
inline constexpr int64_t kMaxUnaryResponseBytes = 4 << 20;

// Room for the most groups in any encoding. Parsed, a spec can take ten times its size.
inline constexpr int64_t kMaxSpecBytes = 1 << 20;

// One part in so many of a device's staging is kept for small calls. By default that holds two of
// the largest unary ones.
inline constexpr int64_t kExpressShare = 16;

// A client holds further ones back.
inline constexpr int kMaxCallsOnAConnection = 2048;

inline constexpr int64_t kMaxResidentTensors = 65536;  // On each device.
inline constexpr int64_t kDefaultTtlSeconds = 600;
inline constexpr int64_t kMaxTtlSeconds = 7 * 86400;
inline constexpr int64_t kMinTagBytes = 16;
inline constexpr int64_t kMaxTagBytes = 64;
inline constexpr int64_t kRememberedDeletedTags = 16384;

}  // namespace mxq::server
