// Running a plan on the caller's own memory, on the CPU or on a GPU's stream.

#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/client/python/native/call.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/client/python/native/plans.h"
#include "mxq/engine/devices/cpu_device.h"

#ifdef MXQ_GPU_PLATFORM
#include "mxq/kernels/gpu/launch.h"
#endif

namespace mxq::python {
namespace {

using Addresses = std::vector<uintptr_t>;

// `addresses` has the operands' in order, and then that of any statistics.
AnyBuffers BuffersOf(const AnyPlan& plan, const Addresses& addresses,
                     const std::vector<int64_t>& row_strides) {
  const size_t count = plan.operands().size();
  if (addresses.size() < count || row_strides.size() != plan.inputs().size()) {
    Raise(InvalidArgument("the plan has other operands"));
  }
  AnyBuffers buffers;
  for (size_t i = 0; i < count; ++i) buffers.operands[i] = At(addresses[i]);
  if (addresses.size() > count) buffers.statistics = At<Statistics>(addresses[count]);
  std::ranges::copy(row_strides, buffers.row_strides.begin());
  return buffers;
}

// Requires the GIL. None is ever destroyed, since a forked child has none of their threads.
Device& CpuWith(int threads) {
  static auto* const devices = new std::map<std::pair<pid_t, int>, std::unique_ptr<Device>>;
  std::unique_ptr<Device>& device = (*devices)[{getpid(), threads}];
  if (!device) device = cpu::OpenDevice(std::min(threads, UsableCores()));
  return *device;
}

void RunOnCpu(const OwnedPlan& owned, const Addresses& addresses,
              const std::vector<int64_t>& row_strides, int threads, nb::handle watch) {
  const AnyPlan plan = owned.any();
  Call call(watch);
  Job job = {.plan = plan,
             .buffers = BuffersOf(plan, addresses, row_strides),
             .stop = call.options().stop,
             .progress = &call.progress()};
  for (size_t i = plan.inputs().size(); const Operand& output : plan.outputs()) {
    FreshOutput(addresses[i++], output.bytes());
  }
  const auto workspace = std::make_unique_for_overwrite<std::byte[]>(plan.workspace_bytes());
  job.buffers.workspace = workspace.get();
  const auto outcome = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> awaited = outcome->get_future();
  CpuWith(threads).Submit(std::move(job),
                          [outcome](const auto& seconds) { outcome->set_value(seconds.status()); });
  call.Await(std::move(awaited));
}

#ifdef MXQ_GPU_PLATFORM

constexpr char kGpuPlatform[] = MXQ_GPU_PLATFORM;

// The runtime's current device is the driver's, and so that which PyTorch has chosen.
absl::Status Launch(const AnyPlan& plan, const AnyBuffers& buffers, uintptr_t stream) {
  return plan.Visit(buffers, [&](const auto& typed, const auto& bound) {
    return gpu::Launch(typed, bound, At<std::remove_pointer_t<gpu::Stream>>(stream));
  });
}

int64_t ScratchBytes(const OwnedPlan& owned) {
  return std::visit([](const auto& plan) { return gpu::ScratchBytes(plan); }, owned.plan);
}

#else

constexpr char kGpuPlatform[] = "";

absl::Status Launch(const AnyPlan& /*plan*/, const AnyBuffers& /*buffers*/, uintptr_t /*stream*/) {
  return absl::NotFoundError("this build of mxq has no GPU back end");
}

int64_t ScratchBytes(const OwnedPlan& /*owned*/) { return 0; }

#endif

void LaunchOnGpu(const OwnedPlan& owned, const Addresses& addresses,
                 const std::vector<int64_t>& row_strides, uintptr_t workspace, uintptr_t scratch,
                 uintptr_t stream) {
  const AnyPlan plan = owned.any();
  AnyBuffers buffers = BuffersOf(plan, addresses, row_strides);
  buffers.workspace = At(workspace);
  buffers.scratch = At(scratch);
  OrRaise([&] {
    const WithoutGil released;  // A launch waits while the stream's queue is full.
    return Launch(plan, buffers, stream);
  }());
}

}  // namespace

void BindKernels(nb::module_& module) {
  module.attr("GPU_PLATFORM") = kGpuPlatform;
  module.def("run_on_cpu", RunOnCpu, "plan"_a, "addresses"_a, "row_strides"_a, "threads"_a,
             "watch"_a);
  module.def("launch_on_gpu", LaunchOnGpu, "plan"_a, "addresses"_a, "row_strides"_a, "workspace"_a,
             "scratch"_a, "stream"_a);
  module.def("scratch_bytes", ScratchBytes, "plan"_a);
}

}  // namespace mxq::python
