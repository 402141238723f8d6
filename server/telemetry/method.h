// The RPCs of mxq.v1.
#pragma once

#include <array>
#include <cstdint>

namespace mxq::server {

enum class Method : uint8_t {
  kQuantize,
  kDequantize,
  kStreamQuantize,
  kStreamDequantize,
  kMatmul,
  kGetServerInfo,
  kWriteTensor,
  kReadTensor,
  kGetTensor,
  kDeleteTensor,
  kDeleteTaggedTensors,
};

struct MethodTraits {
  const char* name;
  const char* operation;  // The label of its bytes, or null if it moves none.
  bool streams;
  bool has_format = false;
};

inline constexpr auto kMethods = std::to_array<MethodTraits>({
    {"Quantize", "quantize", false, true},
    {"Dequantize", "dequantize", false, true},
    {"StreamQuantize", "quantize", true, true},
    {"StreamDequantize", "dequantize", true, true},
    {"Matmul", "matmul", false, true},
    {"GetServerInfo", nullptr, false},
    {"WriteTensor", "write", true},
    {"ReadTensor", "read", true},
    {"GetTensor", nullptr, false},
    {"DeleteTensor", nullptr, false},
    {"DeleteTaggedTensors", nullptr, false},
});

constexpr const MethodTraits& TraitsOf(Method method) { return kMethods[static_cast<int>(method)]; }

}  // namespace mxq::server
