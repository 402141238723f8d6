#include <functional>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/reversal.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/work.h"

namespace mxq::cli {

absl::Status Dequantize(const Call& call, const checkpoint::DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const bool is_folder, checkpoint::IsFolder(call.input));
  if (is_folder) {
    MXQ_ASSIGN_OR_RETURN(checkpoint::Reversal reversal,
                         checkpoint::PlanReversal(call.input, call.output.path, options));
    return WriteOutput(call,
                       std::bind_front(checkpoint::RunReversal, std::ref(reversal), call.output));
  }
  checkpoint::Inputs inputs;
  MXQ_RETURN_IF_ERROR(inputs.Add(call.input));
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan, checkpoint::PlanDequantize(call.input, options));
  return WriteFile(call, std::move(plan), inputs);
}

}  // namespace mxq::cli
