// The byte strings that an operation reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "mxq/kernels/plan/matmul_input.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {

// One part of one tensor, whose plan describes it and must outlive it.
struct Operand {
  int64_t bytes() const { return tensor->bytes(part); }

  // These give INVALID_ARGUMENT for another size, and for a buffer that is null or misaligned.
  absl::Status CheckBytes(int64_t actual) const;
  absl::Status CheckBuffer(const void* buffer) const;

  const char* name;
  const Plan* tensor;
  Part part;
  size_t slot;  // Of an input: its place among all that the operation can have.
};

Operand OperandOf(const Plan& plan, Part part);
Operand OperandOf(const MatmulPlan& plan, MatmulInput input);
Operand ProductOf(const MatmulPlan& plan);

}  // namespace mxq
