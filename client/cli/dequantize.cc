#include <utility>

#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/work.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {

absl::Status Dequantize(const Call& call, const checkpoint::DequantizeOptions& options) {
  checkpoint::Inputs inputs;
  MXQ_RETURN_IF_ERROR(inputs.Add(call.input));
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan, checkpoint::PlanDequantize(call.input, options));
  return WriteFile(call, std::move(plan), inputs);
}

}  // namespace mxq::cli
