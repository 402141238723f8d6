#include <functional>
#include <iostream>

#include "mxq/base/status.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/work.h"

namespace mxq::cli {

absl::Status Convert(const Call& call, const ConvertFlags& flags) {
  if (call.output.path.empty() && !flags.dry_run) {
    return WrongCall(InvalidArgument("OUT_DIR is required"));
  }
  checkpoint::ConvertOptions options = flags.options;
  options.force = call.output.force;
  options.on_wait = [&call] {
    std::cerr << "mxq: waiting for another mxq that is writing to " +
                     Quoted(call.output.path.native()) + "\n";
  };
  MXQ_ASSIGN_OR_RETURN(checkpoint::Conversion conversion,
                       checkpoint::PlanConversion(call.input, call.output.path, options));
  if (!flags.dry_run) {
    return WriteOutput(call, std::bind_front(checkpoint::RunConversion, std::ref(conversion)));
  }
  Print(checkpoint::PreviewConversion(conversion), call.json, Detail::kEveryTensor);
  return absl::OkStatus();
}

}  // namespace mxq::cli
