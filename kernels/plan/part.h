// The byte strings that go into and come out of a call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"

namespace mxq {

enum class Part : uint8_t {
  kValues,           // Unquantized: what quantize reads and dequantize writes.
  kActivationInput,  // The second input of a backward activation.
  kRowwiseData,
  kRowwiseScales,
  kColwiseData,
  kColwiseScales,
  kDbias,
  kRowWeights,          // f32, one for each row.
  kRowWeightsGradient,  // Likewise.
  kGroups,              // See DeviceGroups.
  kTensorScales,        // f32, one for each group.
  kMaxima,              // Likewise: the largest finite magnitude.
  kColumnWeights,       // f32 [groups, columns]: how much an error counts in a search.
};

inline constexpr std::array kAllParts = {
    Part::kValues,        Part::kActivationInput, Part::kRowwiseData,
    Part::kRowwiseScales, Part::kColwiseData,     Part::kColwiseScales,
    Part::kDbias,         Part::kRowWeights,      Part::kRowWeightsGradient,
    Part::kGroups,        Part::kTensorScales,    Part::kMaxima,
    Part::kColumnWeights};

constexpr bool IsData(Part part) {
  return part == Part::kRowwiseData || part == Part::kColwiseData;
}

constexpr bool IsScales(Part part) {
  return part == Part::kRowwiseScales || part == Part::kColwiseScales;
}

// Whether a group has as much of it whatever its rows.
constexpr bool IsOfGroups(Part part) {
  return part == Part::kDbias || part == Part::kGroups || part == Part::kTensorScales ||
         part == Part::kMaxima || part == Part::kColumnWeights;
}

// Whether it has a value for each column of each row, and so may have a row stride.
constexpr bool IsMatrix(Part part) {
  return part == Part::kValues || part == Part::kActivationInput || IsData(part);
}

// One T for each part, zero at first.
template <typename T>
class PerPart {
 public:
  T& operator[](Part part) { return items_[static_cast<size_t>(part)]; }
  const T& operator[](Part part) const { return items_[static_cast<size_t>(part)]; }

  bool operator==(const PerPart&) const = default;

 private:
  std::array<T, kAllParts.size()> items_{};
};

// Fills `into` with an input's bytes from `offset` on. Ranges may be asked for in any order.
using Source = std::function<absl::Status(Part part, int64_t offset, std::span<std::byte> into)>;

// Takes an output's bytes, which are valid until it returns.
using Sink =
    std::function<absl::Status(Part part, int64_t offset, std::span<const std::byte> bytes)>;

}  // namespace mxq
