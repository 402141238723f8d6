// Every promised name of the kernels, as a program would use it. This is only compiled. Add to it,
// but change nothing: what stops compiling here breaks someone's program.

#include <mxq/kernels/gpu/launch.h>

#include <cstdint>

namespace promised {

absl::Status Quantize(const mxq::Plan& plan, void* memory, mxq::Statistics* statistics,
                      mxq::gpu::Stream stream, const mxq::gpu::Codecs& codecs) {
  mxq::Buffers buffers = {.workspace = memory, .statistics = statistics};
  buffers.inputs[mxq::Part::kGroups] = memory;
  buffers.outputs[mxq::Part::kRowWeightsGradient] = memory;
  buffers.row_strides[mxq::Part::kValues] = plan.cols();
  return mxq::gpu::Launch(plan, buffers, stream, codecs);
}

absl::Status Multiply(const mxq::MatmulPlan& plan, void* memory, mxq::Statistics* statistics,
                      mxq::gpu::Stream stream, const mxq::gpu::Codecs& codecs) {
  const mxq::OperandBuffers operand = {.data = memory, .scales = memory, .row_stride = 0};
  const mxq::MatmulBuffers buffers = {.a = operand,
                                      .b = operand,
                                      .product = memory,
                                      .workspace = memory,
                                      .groups = memory,
                                      .statistics = statistics,
                                      .scratch = memory};
  return mxq::gpu::Launch(plan, buffers, stream, codecs);
}

int64_t Scratch(const mxq::Plan& plan, const mxq::MatmulPlan& matmul) {
  return mxq::gpu::ScratchBytes(plan) + mxq::gpu::ScratchBytes(matmul);
}

auto ChooseCodecs() { return mxq::gpu::Codecs::Choose(); }

}  // namespace promised
