// Quantizes three experts' tokens on the program's own memory and stream.

#include <cuda_bf16.h>
#include <mxq/kernels/gpu/launch.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>

namespace {

constexpr int kRows = 217;
constexpr int kCols = 64;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::exit(EXIT_FAILURE);
}

void* Allocate(int64_t bytes) {
  void* memory = nullptr;
  Check(mxq::gpu::ToStatus(cudaMalloc(&memory, bytes), "cudaMalloc"));
  return memory;
}

__global__ void FillWithOnes(__nv_bfloat16* values) {
  values[blockIdx.x * blockDim.x + threadIdx.x] = __float2bfloat16(1);
}

}  // namespace

int main() {
  const absl::StatusOr<mxq::Plan> plan =
      mxq::Plan::Create(mxq::QuantizeSpec{.encoding = {.shape = {kRows, kCols},
                                                       .group_rows = {17, 0, 200},
                                                       .direction = mxq::Direction::kBoth,
                                                       .scale_layout = mxq::ScaleLayout::kSwizzled},
                                          .fusion = {.dbias = true}});
  Check(plan.status());

  auto* values = static_cast<__nv_bfloat16*>(Allocate(plan->bytes(mxq::Part::kValues)));
  mxq::Buffers buffers = {.workspace = Allocate(plan->workspace_bytes())};
  buffers.inputs[mxq::Part::kValues] = values;
  for (const mxq::Part part : plan->outputs()) buffers.outputs[part] = Allocate(plan->bytes(part));

  cudaStream_t stream = nullptr;
  Check(mxq::gpu::ToStatus(cudaStreamCreate(&stream), "cudaStreamCreate"));
  FillWithOnes<<<kRows, kCols, 0, stream>>>(values);
  Check(mxq::gpu::Launch(*plan, buffers, stream));

  float dbias[3][kCols];
  Check(mxq::gpu::ToStatus(
      cudaMemcpy(dbias, buffers.outputs[mxq::Part::kDbias], sizeof(dbias), cudaMemcpyDeviceToHost),
      "cudaMemcpy"));
  std::cout << "dbias: " << dbias[0][0] << ' ' << dbias[1][0] << ' ' << dbias[2][0] << '\n';
  return dbias[0][0] == 17 && dbias[1][0] == 0 && dbias[2][0] == 200 ? EXIT_SUCCESS : EXIT_FAILURE;
}
