#include <functional>

#include "mxq/base/status.h"
#include "mxq/checkpoint/inspect/inspection.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/work.h"

namespace mxq::cli {

absl::Status Inspect(const Call& call, const InspectFlags& flags) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::Inspection inspection,
                       checkpoint::PlanInspection(call.input, flags.original));
  MXQ_ASSIGN_OR_RETURN(checkpoint::Report report,
                       RunWork(CpuByDefault(call.engine),
                               std::bind_front(checkpoint::RunInspection, std::ref(inspection))));
  report.seconds = std::nullopt;  // Most often only headers were read, and a rate would mislead.
  report.facts[checkpoint::Fact::kPath] = call.input;
  Print(report, call.json,
        flags.original || flags.tensors ? Detail::kEveryTensor : Detail::kSummary);
  return absl::OkStatus();
}

}  // namespace mxq::cli
