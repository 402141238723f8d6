#include "mxq/checkpoint/safetensors/tensor.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

constexpr size_t kMaxStoredRank = 64;  // As in NumPy.

template <typename Enum>
std::optional<Enum> FindStoredAs(StoredType type) {
  for (size_t i = 0; i < EnumNames<Enum>::kNames.size(); ++i) {
    if (StoredTypeOf(static_cast<Enum>(i)) == type) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

absl::Status CheckInside(const StoredTensor& tensor, int64_t at, int64_t count) {
  if (at >= 0 && count <= tensor.bytes - at) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrFormat("%d bytes at offset %d leave %s, which has %d",
                                               count, at, Quoted(tensor.name), tensor.bytes));
}

}  // namespace

int BitsOf(StoredType type) {
  if (type >= StoredType::kC64) return 64;
  if (type >= StoredType::kI32) return 32;
  if (type >= StoredType::kI16) return 16;
  if (type >= StoredType::kBool) return 8;
  return type == StoredType::kF4 ? 4 : 6;
}

StoredType StoredTypeOf(ValueType type) {
  using enum StoredType;
  constexpr std::array kOfDtypes = {kBf16, kF16, kF32};
  constexpr std::array kOfElements = {kF8E4M3, kF8E5M2, kF8E4M3Fnuz, kF8E5M2Fnuz};
  // Not F8_E8M0: engines load that without complaint, and then misread it.
  constexpr std::array kOfScales = {kU8, kF8E4M3, kF32};
  constexpr std::array kOfIndices = {kI32, kI64};
  constexpr std::array kOfPackings = {kU8};
  const std::array<std::span<const StoredType>, 5> tables = {kOfDtypes, kOfElements, kOfScales,
                                                             kOfIndices, kOfPackings};
  return tables[type.index()]
               [std::visit([](auto each) { return static_cast<size_t>(each); }, type)];
}

std::optional<Dtype> AsDtype(StoredType type) { return FindStoredAs<Dtype>(type); }
std::optional<Element> AsElement(StoredType type) { return FindStoredAs<Element>(type); }

absl::StatusOr<int64_t> TensorHeader::CountBytes() const {
  if (shape.size() > kMaxStoredRank) {
    return InvalidArgument("the shape has %d dimensions; the limit is %d", shape.size(),
                           kMaxStoredRank);
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bits = BitsOf(type);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bits, size, &bits)) {
      return InvalidArgument("%s is too large for any file", TypeAndShape());
    }
  }
  if (bits % 8 != 0) return InvalidArgument("%s ends inside a byte", TypeAndShape());
  return bits / 8;
}

std::string TensorHeader::TypeAndShape() const {
  return absl::StrFormat("%s [%s]", NameOf(type), absl::StrJoin(shape, ", "));
}

absl::Status StoredTensor::Read(int64_t at, std::span<std::byte> into) const {
  MXQ_RETURN_IF_ERROR(CheckInside(*this, at, std::ssize(into)));
  return file->Read(offset + at, into);
}

absl::Status StoredTensor::Write(int64_t at, std::span<const std::byte> from) const {
  MXQ_RETURN_IF_ERROR(CheckInside(*this, at, std::ssize(from)));
  return file->Write(offset + at, from);
}

absl::StatusOr<StoredTensor> Take(TensorMap& tensors, const TensorHeader& expected) {
  auto node = tensors.extract(expected.name);
  if (node.empty()) return InvalidArgument("%s is missing", Quoted(expected.name));
  const TensorHeader& found = node.mapped();
  if (found == expected) return std::move(node.mapped());
  return InvalidArgument("%s is %s; expected %s", Quoted(found.name), found.TypeAndShape(),
                         expected.TypeAndShape());
}

}  // namespace mxq::checkpoint
