// The four byte strings that go into a matmul.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "mxq/kernels/plan/matmul_plan.h"

namespace mxq {

enum class MatmulInput : uint8_t { kAData, kAScales, kBData, kBScales };

inline constexpr std::array kMatmulInputs = {MatmulInput::kAData, MatmulInput::kAScales,
                                             MatmulInput::kBData, MatmulInput::kBScales};

// One T for each input, in their order.
template <typename T>
struct PerMatmulInput {
  T a_data{};
  T a_scales{};
  T b_data{};
  T b_scales{};

  constexpr T& operator[](MatmulInput input) { return this->*Member(input); }
  constexpr const T& operator[](MatmulInput input) const { return this->*Member(input); }

 private:
  static constexpr auto Member(MatmulInput input) {
    using Self = PerMatmulInput;
    return std::array{&Self::a_data, &Self::a_scales, &Self::b_data,
                      &Self::b_scales}[static_cast<size_t>(input)];
  }
};

// As a request's field is named.
constexpr const char* FieldName(MatmulInput input) {
  return PerMatmulInput<const char*>{"a_data", "a_scales", "b_data", "b_scales"}[input];
}

constexpr bool IsOfA(MatmulInput input) { return input <= MatmulInput::kAScales; }

inline const OperandPlan& OperandOf(const MatmulPlan& plan, MatmulInput input) {
  return IsOfA(input) ? plan.a() : plan.b();
}

inline Part PartOf(const MatmulPlan& plan, MatmulInput input) {
  const OperandPlan& operand = OperandOf(plan, input);
  const bool is_data = input == MatmulInput::kAData || input == MatmulInput::kBData;
  return is_data ? operand.data_part() : operand.scales_part();
}

inline int64_t BytesOf(const MatmulPlan& plan, MatmulInput input) {
  return OperandOf(plan, input).parts().bytes(PartOf(plan, input));
}

// OK if `actual` is the size of `input`; otherwise INVALID_ARGUMENT with both counts.
inline absl::Status CheckBytes(const MatmulPlan& plan, MatmulInput input, int64_t actual) {
  return OperandOf(plan, input).CheckBytes(PartOf(plan, input), actual);
}

// Fills `into` with an input's bytes from `offset` on. A range may be asked for more than once.
using MatmulSource =
    std::function<absl::Status(MatmulInput input, int64_t offset, std::span<std::byte> into)>;

// Takes some of the product's bytes, which are valid until it returns.
using ProductSink = std::function<absl::Status(int64_t offset, std::span<const std::byte> bytes)>;

}  // namespace mxq
