// A checked grouped product of two quantized operands, and the memory that it works on.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/kernels/format/product.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {

// The operands' directions, of which neither is kBoth, pick the form:
//
//   rowwise  `a` [M, K] in G groups, `b` [G * N, K] in G groups of N rows. Each group of `a` times
//            the transpose of its group of `b` gives [M, N], with M in `a`'s own dimensions.
//   colwise  `a` [M, N] and `b` [M, K] in the same G groups. The transpose of each group of `a`
//            times that group of `b` gives [G, N, K].
//   mixed    `a` [M, N] is rowwise, and `b` [G * N, K] is colwise, in groups as for rowwise. Each
//            group of `a` times its group of `b` gives [M, K].
//
// Operands are MXFP8, but a rowwise `b` may also be MXFP4 or NVFP4.
//
// `a` may have device groups, which a colwise `a` shares with `b`. Rows of the product past the
// last group are zero.
struct MatmulSpec {
  Encoding a;
  Encoding b;
  Dtype dtype = Dtype::kF32;  // Of the product: kF32 or kBf16.
  // The data of a rowwise `a` is bf16, and has no scales. Only its shape and groups then count.
  bool a_unquantized = false;

  bool operator==(const MatmulSpec&) const = default;
};

enum class MatmulInput : uint8_t { kAData, kAScales, kBData, kBScales, kAGroups, kBTensorScales };

// One operand's parts in the spec's direction, at any address. 16-byte alignment is fastest.
struct OperandBuffers {
  const void* data = nullptr;
  const void* scales = nullptr;
  int64_t row_stride = 0;               // Of the data, as in Buffers.
  const void* tensor_scales = nullptr;  // Of NVFP4.
};

// All on the device that runs the plan. The product, the workspace and the scratch may hold
// anything beforehand.
struct MatmulBuffers {
  OperandBuffers a;
  OperandBuffers b;
  void* product = nullptr;  // Aligned to its type.
  // MatmulPlan::workspace_bytes(), aligned to 16. No other launch may use it at the same time.
  void* workspace = nullptr;
  const void* groups = nullptr;      // With device groups.
  Statistics* statistics = nullptr;  // Then wrong ones are counted here, unless it is null.
  // gpu::ScratchBytes, on the workspace's terms. Without it, some products are slower on a GPU.
  void* scratch = nullptr;
};

// The sizes and groups of one operand of a MatmulPlan.
class OperandPlan {
 public:
  // Resolved, as in Plan.
  const Encoding& encoding() const { return parts_.encoding(); }
  int64_t rows() const { return parts_.rows(); }
  int64_t cols() const { return parts_.cols(); }

  int64_t data_bytes() const { return parts_.bytes(data_part()); }
  int64_t scales_bytes() const { return parts_.bytes(scales_part()); }
  std::vector<int64_t> GroupOffsets(Part part) const { return parts_.GroupOffsets(part); }

  // Internal from here on: for mxq's own layers, and free to change.

  // The plan that would dequantize it, whose inputs are the operand's two parts.
  const Plan& parts() const { return parts_; }
  // An unquantized operand is its values, and no bytes of the other direction's scales.
  Part data_part() const { return unquantized_ ? Part::kValues : parts_.inputs()[0]; }
  Part scales_part() const { return unquantized_ ? Part::kColwiseScales : parts_.inputs()[1]; }
  bool unquantized() const { return unquantized_; }

  std::span<const Group> groups() const { return groups_; }  // For kernels, unless on the device.

 private:
  friend class MatmulPlan;

  static absl::StatusOr<OperandPlan> Create(const char* name, Encoding encoding,
                                            bool unquantized = false);
  OperandPlan(Plan parts, bool unquantized);

  Plan parts_;
  std::vector<Group> groups_;
  bool unquantized_;
};

// It exists only if it is valid. It is immutable, so threads may share one.
class MatmulPlan {
 public:
  // INVALID_ARGUMENT, with both shapes, if the operands do not fit together. Each is within
  // kMaxTiledRows and kMaxTiledCols, and the product within kMaxValues.
  static absl::StatusOr<MatmulPlan> Create(MatmulSpec spec);

  const OperandPlan& a() const { return a_; }
  const OperandPlan& b() const { return b_; }
  Dtype dtype() const { return product_.spec().dtype; }
  Direction direction() const { return a_.encoding().direction; }  // Of `a`.
  MatmulSpec spec() const { return {a_.encoding(), b_.encoding(), dtype(), a_.unquantized()}; }
  std::span<const MatmulInput> inputs() const { return inputs_; }

  const std::vector<int64_t>& product_shape() const { return product_.encoding().shape; }
  int64_t product_values() const { return product_.rows() * product_.cols(); }
  int64_t product_bytes() const { return product_.bytes(Part::kValues); }
  int64_t input_bytes() const;
  int64_t workspace_bytes() const;

  // Internal from here on: for mxq's own layers, and free to change.

  // A plan whose values are the product.
  const Plan& product() const { return product_; }

  double multiply_adds() const;

  bool has_device_groups() const { return a_.parts().has_device_groups(); }
  bool can_be_cut() const { return a_.parts().can_be_cut() && b_.parts().can_be_cut(); }
  int64_t group_count() const { return a_.parts().group_count(); }

  // For kernels. Its groups are this plan's own, in host memory, and it has yet to be given bands.
  Product Bind(const MatmulBuffers& buffers) const;

 private:
  MatmulPlan(OperandPlan a, OperandPlan b, Plan product);

  OperandPlan a_;
  OperandPlan b_;
  Plan product_;
  std::vector<MatmulInput> inputs_;
};

}  // namespace mxq
