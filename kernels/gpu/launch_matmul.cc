// Launch, for a grouped product.

#include <algorithm>
#include <cstdint>

#include "absl/algorithm/container.h"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/launch.h"
#include "mxq/base/status.h"

namespace mxq::gpu {
namespace {

// Moves the groups of `operand` from host memory to `table`.
Error MoveGroups(ProductOperand& operand, int count, Group* table, Stream stream) {
  const Error error = DescribeGroups(operand.groups, count, operand.layout, {table}, stream);
  operand.groups = table;
  return error;
}

MatmulArguments ArgumentsOf(const MatmulPlan& plan, const Product& product) {
  const std::vector<int64_t>& rows = plan.a().encoding().group_rows;
  const int64_t filled = std::max<int64_t>(std::ssize(rows) - absl::c_count(rows, 0), 1);
  return {
      .product = product,
      .most_a_lines = product.colwise ? product.a.cols : static_cast<int>(std::ranges::max(rows)),
      .mean_a_lines = product.colwise ? product.a.cols : static_cast<int>(product.a.rows / filled)};
}

Error Multiply(const MatmulPlan& plan, const MatmulBuffers& buffers, Stream stream) {
  Product product = plan.Bind(buffers);
  if (const int count = product.group_count; count > 1) {
    auto* tables = static_cast<Group*>(buffers.workspace);
    Error error = MoveGroups(product.a, count, tables, stream);
    if (error == kSuccess) error = MoveGroups(product.b, count, tables + count, stream);
    if (error != kSuccess) return error;
  }
  if constexpr (kHasTensorCores) {
    if (product.a.format.has_negative_zero() && product.b.format.has_negative_zero()) {
      return tensor_cores::Multiply(ArgumentsOf(plan, product), stream);
    }
  }
  return MultiplyTiles(product, stream);
}

}  // namespace

absl::Status Launch(const MatmulPlan& plan, const MatmulBuffers& buffers, Stream stream) {
  MXQ_RETURN_IF_ERROR(plan.CheckBuffers(buffers));
  if (plan.product_bytes() == 0) return absl::OkStatus();
  return ToStatus(Multiply(plan, buffers, stream), "cannot launch a kernel");
}

}  // namespace mxq::gpu
