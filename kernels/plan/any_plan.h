// The plan of any operation, as a list of operands. The engine and the server see no more of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "mxq/kernels/plan/buffers.h"
#include "mxq/kernels/plan/operand.h"

namespace mxq {

inline constexpr size_t kMaxOperands = kAllParts.size();

// One T for each of a plan's operands, in their order.
template <typename T>
using PerOperand = std::array<T, kMaxOperands>;

// As in Buffers, but for any operation.
struct AnyBuffers {
  PerOperand<void*> operands = {};
  void* workspace = nullptr;
  Statistics* statistics = nullptr;
  PerOperand<int64_t> row_strides = {};
  void* scratch = nullptr;  // As in MatmulBuffers.
};

// A view, which the plan must outlive.
class AnyPlan {
 public:
  AnyPlan(const Plan& plan);        // NOLINT(google-explicit-constructor): as std::span's is not.
  AnyPlan(const MatmulPlan& plan);  // NOLINT(google-explicit-constructor)

  // The inputs, and then the outputs.
  std::span<const Operand> operands() const { return {operands_.data(), count_}; }
  std::span<const Operand> inputs() const { return operands().first(input_count_); }
  std::span<const Operand> outputs() const { return operands().subspan(input_count_); }

  int64_t input_bytes() const { return BytesOf(inputs()); }
  int64_t output_bytes() const { return BytesOf(outputs()); }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  int64_t total_bytes() const { return BytesOf(operands()) + workspace_bytes_; }

  Format format() const { return format_; }  // Of a matmul, that of `b`.

  bool has_statistics() const { return has_statistics_; }

  // If so, its time follows its multiply-adds. Otherwise it follows its bytes, and they are zero.
  bool compute_bound() const { return std::holds_alternative<const MatmulPlan*>(plan_); }
  double multiply_adds() const { return multiply_adds_; }

  // Calls `kernel` with the plan in its own type, and with `buffers` in the type that goes with it.
  template <typename Kernel>
  auto Visit(const AnyBuffers& buffers, const Kernel& kernel) const {
    return std::visit([&](const auto* plan) { return kernel(*plan, Bind(*plan, buffers)); }, plan_);
  }

 private:
  static int64_t BytesOf(std::span<const Operand> operands);
  static Buffers Bind(const Plan& plan, const AnyBuffers& buffers);
  static MatmulBuffers Bind(const MatmulPlan& plan, const AnyBuffers& buffers);

  std::variant<const Plan*, const MatmulPlan*> plan_;
  PerOperand<Operand> operands_ = {};
  size_t count_ = 0;
  size_t input_count_;
  int64_t workspace_bytes_;
  Format format_;
  bool has_statistics_ = false;
  double multiply_adds_ = 0;
};

}  // namespace mxq
