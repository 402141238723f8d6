#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/progress.h"
#include "mxq/client/cli/report.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {

absl::Status Convert(const Call& call, const checkpoint::ConvertOptions& options) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::Conversion conversion,
                       checkpoint::PlanConversion(call.input, options));
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(call.engine));
  const Work write = [&](checkpoint::Progress& progress) {
    return checkpoint::RunConversion(conversion, *client, call.output, progress);
  };
  Report report = {
      .output = call.output, .side_files = conversion.side_files, .warnings = conversion.notes};
  MXQ_ASSIGN_OR_RETURN(report.seconds, RunWithProgress(conversion.input_bytes(), write));
  for (const auto& [name, job] : conversion.shards) report.Add(job);
  Print(report, call.json);
  return absl::OkStatus();
}

}  // namespace mxq::cli
