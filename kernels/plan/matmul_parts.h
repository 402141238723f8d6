// Which operand, and which part of it, each input of a matmul is.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "mxq/kernels/plan/matmul_input.h"
#include "mxq/kernels/plan/matmul_plan.h"

namespace mxq {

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

}  // namespace mxq
