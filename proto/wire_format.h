// The little of protobuf's encoding that the payload reader and writer need.
#pragma once

#include <cstdint>
#include <string>

namespace mxq {

enum class WireType : uint8_t { kVarint, kFixed64, kSized, kBeginGroup, kEndGroup, kFixed32 };

inline void AppendVarint(uint64_t value, std::string& output) {
  for (; value >= 0x80; value >>= 7) output += static_cast<char>(value | 0x80);
  output += static_cast<char>(value);
}

}  // namespace mxq
