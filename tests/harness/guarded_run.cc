#include "mxq/tests/harness/guarded_run.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <utility>

#include "mxq/kernels/plan/names.h"
#include "mxq/base/status.h"

namespace mxq::test {
namespace {

constexpr int64_t kGuardBytes = 1024;
constexpr uint8_t kGuard = 0xA5;

int ItemSize(const Plan& plan, Part part) {
  if (part == Part::kValues || part == Part::kActivationInput) return SizeOf(plan.spec().dtype);
  return part == Part::kDbias ? sizeof(float) : 1;
}

// Device memory that a job uploads before its launch, and downloads after.
struct Guarded {
  const char* name;
  int64_t lead;
  int64_t bytes;
  Bytes image;
  Memory memory;

  std::byte* data() const { return memory.get() + lead; }
  Bytes Contents() const { return {image.begin() + lead, image.begin() + lead + bytes}; }

  absl::Status Check() const {
    const auto is_guard = [](uint8_t byte) { return byte == kGuard; };
    if (std::all_of(image.begin(), image.begin() + lead, is_guard) &&
        std::all_of(image.begin() + lead + bytes, image.end(), is_guard)) {
      return absl::OkStatus();
    }
    return absl::DataLossError(absl::StrFormat("the kernel wrote outside %s", name));
  }
};

// A job, and the memory that it works on.
class GuardedJob {
 public:
  GuardedJob(Device& device, Job job) : device_(device), job_(std::move(job)) {}

  Job& job() { return job_; }

  absl::StatusOr<const void*> AddInput(const Bytes& bytes, int64_t shift) {
    MXQ_ASSIGN_OR_RETURN(inputs_.emplace_back(), device_.Allocate(shift + std::ssize(bytes)));
    job_.uploads.push_back({inputs_.back().get() + shift, bytes.data(), std::ssize(bytes)});
    return job_.uploads.back().to;
  }

  absl::StatusOr<const Guarded*> AddOutput(const char* name, int64_t bytes, int64_t shift = 0,
                                           uint8_t fill = 0xFF) {
    Guarded& buffer = outputs_.emplace_back(Guarded{name, kGuardBytes + shift, bytes});
    buffer.image.assign(buffer.lead + bytes + kGuardBytes, kGuard);
    std::fill_n(&buffer.image[buffer.lead], bytes, fill);
    const int64_t size = std::ssize(buffer.image);
    MXQ_ASSIGN_OR_RETURN(buffer.memory, device_.Allocate(size));
    job_.uploads.push_back({buffer.memory.get(), buffer.image.data(), size});
    job_.downloads.push_back({buffer.image.data(), buffer.memory.get(), size});
    return &buffer;
  }

  absl::Status Run() {
    MXQ_RETURN_IF_ERROR(device_.Run(std::move(job_)).status());
    for (const Guarded& buffer : outputs_) MXQ_RETURN_IF_ERROR(buffer.Check());
    return absl::OkStatus();
  }

 private:
  Device& device_;
  Job job_;
  std::vector<Memory> inputs_;
  std::list<Guarded> outputs_;
};

absl::StatusOr<OperandBuffers> AddOperand(GuardedJob& run, const OperandPlan& operand,
                                          const Parts& parts, int misalign) {
  const auto add = [&](Part part) -> absl::StatusOr<const void*> {
    MXQ_RETURN_IF_ERROR(operand.CheckBytes(part, std::ssize(parts[part])));
    return run.AddInput(parts[part], misalign);
  };
  OperandBuffers buffers;
  MXQ_ASSIGN_OR_RETURN(buffers.data, add(operand.data_part()));
  MXQ_ASSIGN_OR_RETURN(buffers.scales, add(operand.scales_part()));
  return buffers;
}

}  // namespace

absl::StatusOr<Result> GuardedRun(Device& device, const Plan& plan, const Parts& inputs,
                                  int misalign) {
  GuardedJob run(device, {.plan = &plan});
  Buffers& buffers = run.job().buffers;
  for (const Part part : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(inputs[part])));
    MXQ_ASSIGN_OR_RETURN(buffers.inputs[part],
                         run.AddInput(inputs[part], misalign * ItemSize(plan, part)));
  }
  PerPart<const Guarded*> outputs;
  for (const Part part : plan.outputs()) {
    MXQ_ASSIGN_OR_RETURN(outputs[part], run.AddOutput(NameOf(part), plan.bytes(part),
                                                      misalign * ItemSize(plan, part)));
    buffers.outputs[part] = outputs[part]->data();
  }
  MXQ_ASSIGN_OR_RETURN(const Guarded* workspace,
                       run.AddOutput("the workspace", plan.workspace_bytes()));
  MXQ_ASSIGN_OR_RETURN(const Guarded* statistics,
                       run.AddOutput("the statistics", sizeof(Statistics), 0, 0));
  buffers.workspace = workspace->data();
  buffers.statistics = reinterpret_cast<Statistics*>(statistics->data());

  MXQ_RETURN_IF_ERROR(run.Run());
  Result result;
  for (const Part part : plan.outputs()) result.parts[part] = outputs[part]->Contents();
  std::memcpy(&result.statistics, statistics->Contents().data(), sizeof(Statistics));
  return result;
}

absl::StatusOr<Bytes> GuardedRun(Device& device, const MatmulPlan& plan, const Parts& a,
                                 const Parts& b, int misalign) {
  GuardedJob run(device, {.matmul = &plan});
  MatmulBuffers& buffers = run.job().matmul_buffers;
  MXQ_ASSIGN_OR_RETURN(buffers.a, AddOperand(run, plan.a(), a, misalign));
  MXQ_ASSIGN_OR_RETURN(buffers.b, AddOperand(run, plan.b(), b, misalign));
  MXQ_ASSIGN_OR_RETURN(const Guarded* product, run.AddOutput("the product", plan.product_bytes(),
                                                             misalign * SizeOf(plan.dtype())));
  MXQ_ASSIGN_OR_RETURN(const Guarded* workspace,
                       run.AddOutput("the workspace", plan.workspace_bytes()));
  buffers.product = product->data();
  buffers.workspace = workspace->data();
  MXQ_RETURN_IF_ERROR(run.Run());
  return product->Contents();
}

}  // namespace mxq::test
