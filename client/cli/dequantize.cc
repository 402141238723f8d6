#include <utility>

#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/file_job.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {

absl::Status Dequantize(const Call& call, const checkpoint::DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::FileJob job, checkpoint::PlanDequantize(call.input, options));
  return RunFileJob(call, std::move(job), /*sources=*/{call.input});
}

}  // namespace mxq::cli
