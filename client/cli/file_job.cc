#include "mxq/client/cli/file_job.h"

#include "mxq/client/checkpoint/runner.h"
#include "mxq/client/checkpoint/staged_output.h"
#include "mxq/client/cli/progress.h"
#include "mxq/client/cli/report.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {

absl::Status RunFileJob(const Call& call, checkpoint::FileJob job,
                        const std::vector<checkpoint::Path>& sources) {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(call.engine));
  const Work write = [&](checkpoint::Progress& progress) {
    return checkpoint::PublishFile(call.output, sources, [&](const checkpoint::Path& staged) {
      return checkpoint::RunJob(job, *client, staged, progress);
    });
  };
  Report report = {.output = call.output};
  MXQ_ASSIGN_OR_RETURN(report.seconds, RunWithProgress(job.input_bytes(), write));
  report.Add(job);
  Print(report, call.json);
  return absl::OkStatus();
}

}  // namespace mxq::cli
