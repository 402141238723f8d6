#include <utility>

#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/work.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {

absl::Status Dequantize(const Call& call, const checkpoint::DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan, checkpoint::PlanDequantize(call.input, options));
  return WriteFile(call, std::move(plan), /*sources=*/{call.input}, /*is_own_kind=*/nullptr);
}

}  // namespace mxq::cli
