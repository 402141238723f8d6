#include "mxq/tests/support/guarded_run.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <utility>

#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/status.h"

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

}  // namespace

absl::StatusOr<Result> GuardedRun(Device& device, const Plan& plan, const Parts& inputs,
                                  int misalign) {
  Job job = {.plan = &plan};
  std::vector<Memory> input_memory;
  for (const Part part : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(inputs[part])));
    const int64_t lead = misalign * ItemSize(plan, part);
    MXQ_ASSIGN_OR_RETURN(input_memory.emplace_back(), device.Allocate(lead + plan.bytes(part)));
    job.uploads.push_back(
        {input_memory.back().get() + lead, inputs[part].data(), plan.bytes(part)});
    job.buffers.inputs[part] = job.uploads.back().to;
  }

  std::list<Guarded> written;
  const auto add = [&](const char* name, int64_t bytes, int64_t shift,
                       uint8_t fill) -> absl::StatusOr<const Guarded*> {
    Guarded& buffer = written.emplace_back(Guarded{name, kGuardBytes + shift, bytes});
    buffer.image.assign(buffer.lead + bytes + kGuardBytes, kGuard);
    std::fill_n(&buffer.image[buffer.lead], bytes, fill);
    const int64_t size = std::ssize(buffer.image);
    MXQ_ASSIGN_OR_RETURN(buffer.memory, device.Allocate(size));
    job.uploads.push_back({buffer.memory.get(), buffer.image.data(), size});
    job.downloads.push_back({buffer.image.data(), buffer.memory.get(), size});
    return &buffer;
  };
  PerPart<const Guarded*> outputs;
  for (const Part part : plan.outputs()) {
    MXQ_ASSIGN_OR_RETURN(
        outputs[part], add(NameOf(part), plan.bytes(part), misalign * ItemSize(plan, part), 0xFF));
    job.buffers.outputs[part] = outputs[part]->data();
  }
  MXQ_ASSIGN_OR_RETURN(const Guarded* workspace,
                       add("the workspace", plan.workspace().bytes, 0, 0xFF));
  MXQ_ASSIGN_OR_RETURN(const Guarded* statistics, add("the statistics", sizeof(Statistics), 0, 0));
  job.buffers.workspace = workspace->data();
  job.buffers.statistics = reinterpret_cast<Statistics*>(statistics->data());

  MXQ_RETURN_IF_ERROR(device.Run(std::move(job)).status());
  for (const Guarded& buffer : written) MXQ_RETURN_IF_ERROR(buffer.Check());
  Result result;
  for (const Part part : plan.outputs()) result.parts[part] = outputs[part]->Contents();
  std::memcpy(&result.statistics, statistics->Contents().data(), sizeof(Statistics));
  return result;
}

}  // namespace mxq::test
