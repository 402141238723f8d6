#include <utility>

#include "mxq/base/status.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/work.h"

namespace mxq::cli {

absl::Status Matmul(const Call& call, const MatmulFlags& flags) {
  checkpoint::Inputs inputs;
  MXQ_RETURN_IF_ERROR(inputs.Add(call.input));
  MXQ_RETURN_IF_ERROR(inputs.Add(flags.b));
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan,
                       checkpoint::PlanMatmul(call.input, flags.b, flags.options));
  return WriteFile(call, std::move(plan), inputs);
}

}  // namespace mxq::cli
