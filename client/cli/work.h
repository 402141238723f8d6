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

using Work = std::function<absl::StatusOr<checkpoint::Report>(Client& client,
                                                              checkpoint::Progress& progress)>;

// Runs `work` on the engine, with a progress bar, and adds its time to its report.
absl::StatusOr<checkpoint::Report> RunWork(const EngineFlags& engine, const Work& work);

// RunWork, for work that writes the call's output, and Print.
absl::Status WriteOutput(const Call& call, const Work& work);

// WriteOutput for one safetensors file.
absl::Status WriteFile(const Call& call, checkpoint::FilePlan plan,
                       const checkpoint::Inputs& inputs);

// The result goes to standard output, and warnings to standard error.
void Print(const checkpoint::Report& report, bool json, Detail detail = Detail::kSummary);

// The CPU, unless a flag names another engine. For work that must not depend on MXQ_SERVER.
EngineFlags CpuByDefault(EngineFlags flags);

}  // namespace mxq::cli
