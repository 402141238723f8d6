// gpu::Launch of a product as a C function, so that matmul_bench.py can time it beside PyTorch, on
// the same tensors and the same stream.

#include <cstdint>
#include <string>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/kernels/gpu/launch.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::bench {

struct ShimOperand {
  int64_t rows;
  int64_t cols;
  const int64_t* group_rows;
  int64_t groups;
  const char* element;
  const char* direction;
  const char* scale_layout;
  const void* data;
  const void* scales;
};

namespace {

absl::StatusOr<Encoding> EncodingOf(const ShimOperand& operand) {
  Encoding encoding = {.shape = {operand.rows, operand.cols},
                       .group_rows = {operand.group_rows, operand.group_rows + operand.groups}};
  MXQ_ASSIGN_OR_RETURN(encoding.element, Parse<Element>(operand.element));
  MXQ_ASSIGN_OR_RETURN(encoding.direction, Parse<Direction>(operand.direction));
  MXQ_ASSIGN_OR_RETURN(encoding.scale_layout, Parse<ScaleLayout>(operand.scale_layout));
  return encoding;
}

absl::Status Multiply(const ShimOperand& a, const ShimOperand& b, const char* dtype, void* product,
                      void* workspace, gpu::Stream stream) {
  MatmulSpec spec;
  MXQ_ASSIGN_OR_RETURN(spec.a, EncodingOf(a));
  MXQ_ASSIGN_OR_RETURN(spec.b, EncodingOf(b));
  MXQ_ASSIGN_OR_RETURN(spec.dtype, Parse<Dtype>(dtype));
  MXQ_ASSIGN_OR_RETURN(const MatmulPlan plan, MatmulPlan::Create(spec));
  return gpu::Launch(plan, {{a.data, a.scales}, {b.data, b.scales}, product, workspace}, stream);
}

}  // namespace

// The error's message, or an empty string.
extern "C" const char* MxqMatmul(const ShimOperand* a, const ShimOperand* b, const char* dtype,
                                 void* product, void* workspace, gpu::Stream stream) {
  static std::string message;
  message = std::string(Multiply(*a, *b, dtype, product, workspace, stream).message());
  return message.c_str();
}

}  // namespace mxq::bench
