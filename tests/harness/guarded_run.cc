#include "mxq/tests/harness/guarded_run.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <utility>

#include "mxq/base/status.h"

namespace mxq::test {
namespace {

constexpr int64_t kGuardBytes = 1024;
constexpr uint8_t kGuard = 0xA5;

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
  GuardedJob(Device& device, const AnyPlan& plan) : device_(device), job_{.plan = plan} {}

  Job& job() { return job_; }

  absl::StatusOr<void*> AddInput(const Bytes& bytes, int64_t shift) {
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

Bytes WithGaps(const Bytes& rows, int64_t row_bytes, int gap_bytes) {
  Bytes spaced;
  for (auto row = rows.begin(); row != rows.end(); row += row_bytes) {
    if (!spaced.empty()) spaced.insert(spaced.end(), gap_bytes, 0xFF);
    spaced.insert(spaced.end(), row, row + row_bytes);
  }
  return spaced;
}

// `inputs` are in the plan's order. The result has each output under its part.
absl::StatusOr<Result> RunGuarded(Device& device, const AnyPlan& plan,
                                  const std::vector<const Bytes*>& inputs, Skew skew) {
  GuardedJob run(device, plan);
  AnyBuffers& buffers = run.job().buffers;
  PerPart<const Guarded*> outputs;
  std::list<Bytes> spaced;
  for (size_t i = 0; const Operand& operand : plan.operands()) {
    const int width = operand.tensor->value_bits(operand.part) / 8;
    const int shift = skew.misalign * width;
    if (i < inputs.size()) {
      MXQ_RETURN_IF_ERROR(operand.CheckBytes(std::ssize(*inputs[i])));
      const Bytes* input = inputs[i];
      if (const int64_t cols = operand.tensor->cols(operand.part);
          skew.row_gap > 0 && IsMatrix(operand.part)) {
        buffers.row_strides[i] = cols + skew.row_gap;
        input = &spaced.emplace_back(WithGaps(*input, cols * width, skew.row_gap * width));
      }
      MXQ_ASSIGN_OR_RETURN(buffers.operands[i], run.AddInput(*input, shift));
    } else {
      MXQ_ASSIGN_OR_RETURN(outputs[operand.part],
                           run.AddOutput(operand.name, operand.bytes(), shift));
      buffers.operands[i] = outputs[operand.part]->data();
    }
    ++i;
  }
  MXQ_ASSIGN_OR_RETURN(const Guarded* workspace,
                       run.AddOutput("the workspace", plan.workspace_bytes()));
  MXQ_ASSIGN_OR_RETURN(const Guarded* statistics,
                       run.AddOutput("the statistics", sizeof(Statistics), 0, 0));
  buffers.workspace = workspace->data();
  buffers.statistics = reinterpret_cast<Statistics*>(statistics->data());

  MXQ_RETURN_IF_ERROR(run.Run());
  Result result;
  for (const Operand& output : plan.outputs())
    result.parts[output.part] = outputs[output.part]->Contents();
  std::memcpy(&result.statistics, statistics->Contents().data(), sizeof(Statistics));
  return result;
}

}  // namespace

absl::StatusOr<Result> GuardedRun(Device& device, const Plan& plan, const Parts& inputs,
                                  Skew skew) {
  std::vector<const Bytes*> in_order;
  for (const Part part : plan.inputs()) in_order.push_back(&inputs[part]);
  return RunGuarded(device, plan, in_order, skew);
}

absl::StatusOr<Bytes> GuardedRun(Device& device, const MatmulPlan& plan, const Parts& a,
                                 const Parts& b, Skew skew) {
  const AnyPlan any = plan;
  std::vector<const Bytes*> in_order;
  for (const Operand& input : any.inputs()) {
    in_order.push_back(&(input.tensor == &plan.a().parts() ? a : b)[input.part]);
  }
  MXQ_ASSIGN_OR_RETURN(Result result, RunGuarded(device, any, in_order, skew));
  return std::move(result.parts[Part::kValues]);
}

}  // namespace mxq::test
