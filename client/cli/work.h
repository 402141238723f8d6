// The second half of every command that handles tensors: connect, work, and report.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/report_text.h"

namespace mxq::cli {

using Work = std::function<absl::StatusOr<checkpoint::Report>(Client& client, Progress& progress)>;

// Runs `work` on the call's engine, with its progress shown, and adds its time to its report.
absl::StatusOr<checkpoint::Report> RunWork(const Call& call, const Work& work);

// RunWork, for work that writes the call's output, and Print.
absl::Status WriteOutput(const Call& call, const Work& work);

// WriteOutput for one safetensors file.
absl::Status WriteFile(const Call& call, checkpoint::FilePlan plan,
                       const checkpoint::Inputs& inputs);

// Gives the console the warnings, and then the result.
void Print(const Call& call, const checkpoint::Report& report, Detail detail = Detail::kSummary);

// The CPU, unless a flag names another engine. For work that must not depend on MXQ_SERVER.
EngineFlags CpuByDefault(EngineFlags flags);

}  // namespace mxq::cli
