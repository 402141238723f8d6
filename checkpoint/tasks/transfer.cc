#include "mxq/checkpoint/tasks/transfer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/slabs.h"

namespace mxq::checkpoint {
namespace {

// A step's inputs and outputs: enough to hide a call's cost, and little enough to share out evenly.
constexpr int64_t kStepBytes = 24 << 20;
// A copy makes no call, and is fastest while it stays in a core's own cache.
constexpr int64_t kCopyBytes = 1 << 20;

using SharedViews = std::shared_ptr<const std::map<Part, View>>;
using Outputs = PerPart<std::span<const StoredTensor>>;

absl::Status WriteAcross(std::span<const StoredTensor> tensors, int64_t at,
                         std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const int64_t each = tensors.front().bytes;
    const int64_t count = std::min(each - at % each, std::ssize(bytes));
    MXQ_RETURN_IF_ERROR(tensors[at / each].Write(at % each, bytes.first(count)));
    at += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

// Reads from what the slab takes of `view`, which is one run or several.
absl::Status ReadExtent(const View& view, const Extent& extent, int64_t at,
                        std::span<std::byte> into) {
  while (!into.empty()) {
    const int64_t in_run = at % extent.run_bytes;
    const int64_t count = std::min(extent.run_bytes - in_run, std::ssize(into));
    MXQ_RETURN_IF_ERROR(
        view.read(extent.RunOffset(at / extent.run_bytes) + in_run, into.first(count)));
    at += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

// Runs one slab. A client asks for any ranges, so computed values are worked out ahead.
absl::StatusOr<Statistics> RunSlab(Worker& worker, const Slab& slab,
                                   const std::map<Part, View>& inputs, const Sink& sink) {
  const Part first = slab.plan.inputs().front();
  const int64_t first_bytes = slab.plan.bytes(first);
  std::span<std::byte> computed;
  if (const View& view = inputs.at(first); view.computed) {
    computed = worker.Borrow(Worker::Buffer::kValues, first_bytes);
    MXQ_RETURN_IF_ERROR(view.read(slab.extents[first].offset, computed));
  }
  // These may take long to find, and a call should not hold a device's memory meanwhile.
  std::vector<std::byte> tensor_scales;
  if (slab.plan.Reads(Part::kTensorScales)) {
    tensor_scales.resize(slab.plan.bytes(Part::kTensorScales));
    MXQ_RETURN_IF_ERROR(inputs.at(Part::kTensorScales)
                            .read(slab.extents[Part::kTensorScales].offset, tensor_scales));
  }
  const Source source = [&](Part part, int64_t at, std::span<std::byte> into) {
    if (part == first && !into.empty()) {
      const auto end = static_cast<double>(at + std::ssize(into));
      MXQ_RETURN_IF_ERROR(worker.Reach(end / static_cast<double>(first_bytes)));
    }
    std::span<const std::byte> ready = part == first ? computed : std::span<std::byte>();
    if (part == Part::kTensorScales) ready = tensor_scales;
    if (ready.empty()) return ReadExtent(inputs.at(part), slab.extents[part], at, into);
    std::ranges::copy(ready.subspan(at, into.size()), into.begin());
    return absl::OkStatus();
  };
  return worker.client().Run(slab.plan, source, sink);
}

std::vector<Slab> AllSlabs(const Plan& plan, Cuts cuts) {
  std::vector<Slab> slabs;
  for (SlabCutter cutter(plan, kStepBytes, cuts); !cutter.done();) slabs.push_back(cutter.Next());
  return slabs;
}

// A plain plan's slabs know no groups. This gives each the groups, or ends of them, that it holds.
void RestoreGroups(const Plan& plan, std::vector<Slab>& slabs) {
  auto group = plan.encoding().group_rows.begin();
  int64_t used = 0;
  for (Slab& slab : slabs) {
    if (slab.plan.cols() < plan.cols()) return;
    std::vector<int64_t> group_rows;
    for (int64_t left = slab.plan.rows(); left > 0; left -= group_rows.back()) {
      if (used == *group) {
        ++group;
        used = 0;
      }
      used += group_rows.emplace_back(std::min(left, *group - used));
    }
    slab.plan = plan.ForPiece(std::move(group_rows), plan.cols());
  }
}

Steps PlanSteps(const Plan& plan, const SharedViews& inputs, const Outputs& outputs) {
  std::vector<Slab> slabs = AllSlabs(plan, Cuts::kIndependent);
  if (plan.plain()) RestoreGroups(plan, slabs);
  Steps steps;
  for (Slab& slab : slabs) {
    steps.emplace_back([=, slab = std::move(slab)](Worker& worker) {
      const Sink sink = [&](Part part, int64_t at, std::span<const std::byte> bytes) {
        return WriteAcross(outputs[part], slab.extents[part].offset + at, bytes);
      };
      return RunSlab(worker, slab, *inputs, sink);
    });
  }
  return steps;
}

int64_t StepBytesOf(const View& view) {
  if (!view.computed) return kCopyBytes;
  const int64_t row_bytes = view.shape.back() * WidthOf(view.type);
  return row_bytes > 0 && row_bytes < kStepBytes ? kStepBytes / row_bytes * row_bytes : kStepBytes;
}

}  // namespace

Steps ReadSteps(const View& view, const Consumer& consume) {
  const auto shared = std::make_shared<const std::pair<View, Consumer>>(view, consume);
  const int64_t step_bytes = StepBytesOf(view);
  Steps steps;
  for (int64_t at = 0; at < view.bytes; at += step_bytes) {
    const int64_t count = std::min(step_bytes, view.bytes - at);
    steps.emplace_back([shared, at, count](Worker& worker) -> absl::StatusOr<Statistics> {
      const std::span bytes = worker.Borrow(Worker::Buffer::kValues, count);
      MXQ_RETURN_IF_ERROR(shared->first.read(at, bytes));
      return shared->second(worker, at, bytes);
    });
  }
  return steps;
}

Steps DecodeSteps(const Plan& plan, const std::map<Part, View>& inputs, const Consumer& consume) {
  const SharedViews shared = std::make_shared<const std::map<Part, View>>(inputs);
  Steps steps;
  for (Slab& slab : AllSlabs(plan, Cuts::kAnywhere)) {
    steps.emplace_back([=, slab = std::move(slab)](Worker& worker) -> absl::StatusOr<Statistics> {
      const std::span values = worker.Borrow(Worker::Buffer::kPayload, slab.plan.output_bytes());
      const Sink sink = [&](Part, int64_t at, std::span<const std::byte> bytes) {
        std::ranges::copy(bytes, values.begin() + at);
        return absl::OkStatus();
      };
      MXQ_RETURN_IF_ERROR(RunSlab(worker, slab, *shared, sink).status());
      return consume(worker, slab.extents[Part::kValues].offset, values);
    });
  }
  return steps;
}

Consumer WriterTo(std::span<const StoredTensor> tensors) {
  return [tensors](Worker&, int64_t at,
                   std::span<const std::byte> bytes) -> absl::StatusOr<Statistics> {
    MXQ_RETURN_IF_ERROR(WriteAcross(tensors, at, bytes));
    return Statistics();
  };
}

Task CopyTask(const StoredTensor& tensor, std::string reason) {
  Task task = CopyTask(tensor, ViewOf(tensor), {tensor});
  task.reason = std::move(reason);
  return task;
}

Task CopyTask(const StoredTensor& tensor, const View& view,
              const std::vector<TensorHeader>& outputs) {
  Task task = {{.tensor = tensor, .input_bytes = tensor.bytes, .output_bytes = view.bytes}};
  for (const TensorHeader& header : outputs) task.outputs.push_back({header});
  task.cut = [view](Task& self) { return ReadSteps(view, WriterTo(self.outputs)); };
  return task;
}

Task PlanTask(const TensorHeader& tensor, const Plan& plan, std::map<Part, View> inputs,
              const std::map<Part, std::vector<TensorHeader>>& outputs) {
  Task task = {{.tensor = tensor,
                .action = Action::kDequantized,
                .input_bytes = plan.input_bytes(),
                .output_bytes = plan.output_bytes()}};
  if (plan.operation() == Operation::kQuantize) {
    task.action = Action::kQuantized;
    task.counted = plan.encoding().direction;
    task.measured = plan.spec().report_errors;
  }
  PerPart<size_t> counts;
  for (const auto& [part, headers] : outputs) {
    counts[part] = headers.size();
    for (const TensorHeader& header : headers) task.outputs.push_back({header});
  }
  const SharedViews shared = std::make_shared<const std::map<Part, View>>(std::move(inputs));
  task.cut = [plan, shared, counts](Task& self) {
    Outputs by_part;
    const StoredTensor* next = self.outputs.data();
    for (const Part part : kAllParts) {
      by_part[part] = {next, counts[part]};
      next += counts[part];
    }
    return PlanSteps(plan, shared, by_part);
  };
  return task;
}

void AlsoCopy(const View& view, const std::vector<TensorHeader>& outputs, Task& task) {
  task.cut = [view, first = task.outputs.size(), count = outputs.size(),
              cut = std::move(task.cut)](Task& self) -> absl::StatusOr<Steps> {
    MXQ_ASSIGN_OR_RETURN(Steps steps, cut(self));
    const Consumer write = WriterTo(std::span(self.outputs).subspan(first, count));
    std::ranges::move(ReadSteps(view, write), std::back_inserter(steps));
    return steps;
  };
  task.output_bytes += view.bytes;
  for (const TensorHeader& header : outputs) task.outputs.push_back({header});
}

TensorHeader HeaderOfPart(const Plan& plan, Part part, std::string name) {
  return {std::move(name), StoredTypeOf(plan.type(part)), plan.shape(part)};
}

}  // namespace mxq::checkpoint
