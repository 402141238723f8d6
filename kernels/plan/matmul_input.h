// The byte strings that go into a matmul.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "mxq/kernels/plan/matmul_plan.h"

namespace mxq {

// Those of two quantized operands. MatmulPlan::inputs has those of any plan.
inline constexpr std::array kMatmulInputs = {MatmulInput::kAData, MatmulInput::kAScales,
                                             MatmulInput::kBData, MatmulInput::kBScales};

// One T for each input, in their order.
template <typename T>
struct PerMatmulInput {
  T a_data{};
  T a_scales{};
  T b_data{};
  T b_scales{};
  T groups{};
  T b_tensor_scales{};

  constexpr T& operator[](MatmulInput input) { return this->*Member(input); }
  constexpr const T& operator[](MatmulInput input) const { return this->*Member(input); }

 private:
  static constexpr auto Member(MatmulInput input) {
    using Self = PerMatmulInput;
    return std::array{
        &Self::a_data,   &Self::a_scales, &Self::b_data,
        &Self::b_scales, &Self::groups,   &Self::b_tensor_scales}[static_cast<size_t>(input)];
  }
};

// Fills `into` with an input's bytes from `offset` on. A range may be asked for more than once.
using MatmulSource =
    std::function<absl::Status(MatmulInput input, int64_t offset, std::span<std::byte> into)>;

// Takes some of the product's bytes, which are valid until it returns.
using ProductSink = std::function<absl::Status(int64_t offset, std::span<const std::byte> bytes)>;

}  // namespace mxq
