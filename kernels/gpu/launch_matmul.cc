// Launch, for a grouped product.

#include <algorithm>
#include <cstdint>

#include "absl/algorithm/container.h"
#include "mxq/base/status.h"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/launch.h"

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

[[maybe_unused]] bool SuitsTensorCores(const OperandPlan& operand) {
  const Element element = operand.encoding().element;
  return element == Element::kE4M3 || element == Element::kE5M2;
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
    if (SuitsTensorCores(plan.a()) && SuitsTensorCores(plan.b())) {
      return tensor_cores::Multiply(ArgumentsOf(plan, product), stream);
    }
  }
  return MultiplyTiles(product, stream);
}

}  // namespace

// No matmul kernel has a choice of codecs.
absl::Status Launch(const MatmulPlan& plan, const MatmulBuffers& buffers, Stream stream,
                    const Codecs& /*codecs*/) {
  MXQ_RETURN_IF_ERROR(CheckBuffers(plan, buffers));
  if (plan.product_bytes() == 0) return absl::OkStatus();
  return ToStatus(Multiply(plan, buffers, stream), "cannot launch a kernel");
}

}  // namespace mxq::gpu
