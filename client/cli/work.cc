#include "mxq/client/cli/work.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/client/cli/progress.h"
#include "mxq/client/cli/units.h"
#include "mxq/client/cpp/bounded.h"

namespace mxq::cli {
namespace {

using checkpoint::Report;

Report ReportOf(const checkpoint::FilePlan& plan) {
  Report report;
  report.Add(plan.tasks);
  for (const checkpoint::Task& task : plan.tasks) {
    const uint64_t blocks = task.statistics.nonfinite_blocks();
    if (blocks == 0) continue;
    report.warnings.push_back(absl::StrFormat("tensor %s: %s held NaN or Inf, and became all NaN",
                                              Quoted(task.tensor.name),
                                              CountText(blocks, "block")));
  }
  return report;
}

}  // namespace

absl::StatusOr<Report> RunWork(const Call& call, const Work& work) {
  Console& console = *call.console;
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> engine, Connect(call.engine, console));
  BoundedClient client(*engine, console.bounds());
  Progress& progress = console.progress();
  const auto start = std::chrono::steady_clock::now();
  const std::unique_ptr<ProgressBar> bar = console.NewProgressBar();
  MXQ_ASSIGN_OR_RETURN(Report report, work(client, progress));
  report.seconds = SecondsSince(start);
  report.timed_bytes =
      std::min<int64_t>(progress.done, report.total.input_bytes + report.packed_bytes.input);
  return report;
}

absl::Status WriteOutput(const Call& call, const Work& work) {
  MXQ_ASSIGN_OR_RETURN(Report report, RunWork(call, work));
  report.facts[checkpoint::Fact::kOutput] = call.output.path;
  Progress& progress = call.console->progress();
  progress.made = report.file_bytes ? report.file_bytes->output : report.total.output_bytes;
  progress.original = report.file_bytes ? report.file_bytes->input : report.total.input_bytes;
  Print(call, report);
  return absl::OkStatus();
}

absl::Status WriteFile(const Call& call, checkpoint::FilePlan plan,
                       const checkpoint::Inputs& inputs) {
  return WriteOutput(call, [&](Client& client, Progress& progress) -> absl::StatusOr<Report> {
    const auto write = [&](const checkpoint::Path& staged) {
      MXQ_RETURN_IF_ERROR(RunJobs(std::array{WritingJob(plan, staged)}, client, progress));
      return ReadyToPublish(inputs, staged);
    };
    MXQ_RETURN_IF_ERROR(checkpoint::PublishFile(call.output, inputs, write));
    return ReportOf(plan);
  });
}

void Print(const Call& call, const Report& report, Detail detail) {
  for (const std::string& warning : report.warnings) call.console->Warn(warning);
  call.console->Show(report, call.json, detail);
}

EngineFlags CpuByDefault(EngineFlags flags) {
  if (!flags.servers && !flags.device) flags.device = "cpu";
  return flags;
}

}  // namespace mxq::cli
