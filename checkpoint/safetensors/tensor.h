// Tensors as safetensors files describe and hold them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::checkpoint {

// clang-format off
// In order of width, one width a line.
enum class StoredType : uint8_t {
  kF4,
  kF6E2M3, kF6E3M2,
  kBool, kU8, kI8, kF8E5M2, kF8E4M3, kF8E8M0, kF8E4M3Fnuz, kF8E5M2Fnuz,
  kI16, kU16, kF16, kBf16,
  kI32, kU32, kF32,
  kC64, kF64, kI64, kU64,
};
// clang-format on

int BitsOf(StoredType type);

// In bytes, rounded up.
inline int WidthOf(StoredType type) { return CeilDiv(BitsOf(type), 8); }

StoredType StoredTypeOf(ValueType type);

// Empty unless `type` can be quantized, or holds quantized values.
std::optional<Dtype> AsDtype(StoredType type);
std::optional<Element> AsElement(StoredType type);

struct TensorHeader {
  std::string name;
  StoredType type = StoredType::kU8;
  std::vector<int64_t> shape;

  // An error if the shape has too many dimensions, overflows, or ends inside a byte.
  absl::StatusOr<int64_t> CountBytes() const;

  // "BF16 [2, 64]".
  std::string TypeAndShape() const;

  bool operator==(const TensorHeader&) const = default;
};

// A tensor in an open file, which it keeps open. Threads may share one.
struct StoredTensor : TensorHeader {
  SharedFile file;
  int64_t offset = 0;  // From the start of the file.
  int64_t bytes = 0;

  // These take offsets from the start of the tensor, and refuse to leave it.
  absl::Status Read(int64_t at, std::span<std::byte> into) const;
  absl::Status Write(int64_t at, std::span<const std::byte> from) const;
};

using TensorMap = std::map<std::string, StoredTensor>;

// Removes the tensor `expected` from `tensors`. It must be there, and of that type and shape.
absl::StatusOr<StoredTensor> Take(TensorMap& tensors, const TensorHeader& expected);

// `result`, with any error said of the tensor `name`.
template <typename StatusOrResult>
StatusOrResult AboutTensor(StatusOrResult result, const std::string& name) {
  if (result.ok()) return result;
  return WithContext(std::move(result), "tensor " + Quoted(name));
}

}  // namespace mxq::checkpoint

// clang-format off
MXQ_ENUM_NAMES(mxq::checkpoint::StoredType, "dtype",
               "F4",
               "F6_E2M3", "F6_E3M2",
               "BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ",
               "I16", "U16", "F16", "BF16",
               "I32", "U32", "F32",
               "C64", "F64", "I64", "U64");
// clang-format on
