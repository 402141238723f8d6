#include <string>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/group_rows.h"
#include "mxq/client/cli/work.h"

namespace mxq::cli {
namespace {

// Adds any file that it reads to `inputs`.
absl::Status ApplyGroups(const std::string& groups, checkpoint::QuantizeOptions& options,
                         checkpoint::Inputs& inputs) {
  if (groups == "leading") {
    options.leading_groups = true;
    return absl::OkStatus();
  }
  const bool in_file = groups.starts_with('@');
  std::string text = groups;
  if (in_file) {
    MXQ_RETURN_IF_ERROR(inputs.Add(groups.substr(1)));
    MXQ_ASSIGN_OR_RETURN(text, checkpoint::ReadTextFile(groups.substr(1)));
  }
  absl::StatusOr<std::vector<int64_t>> group_rows = ParseGroupRows(text);
  if (!group_rows.ok()) {
    return in_file ? WithContext(group_rows.status(), Quoted(groups.substr(1)))
                   : WrongCall(WithContext(group_rows.status(), "--groups"));
  }
  options.spec.encoding.group_rows = *std::move(group_rows);
  return absl::OkStatus();
}

// Flags that suit not even an empty tensor contradict each other.
absl::Status CheckCombination(QuantizeSpec spec) {
  spec.encoding.shape = {0};
  return WrongCall(Plan::Create(std::move(spec)).status());
}

}  // namespace

absl::Status Quantize(const Call& call, const QuantizeFlags& flags) {
  checkpoint::QuantizeOptions options = flags.options;
  options.spec.fusion.backward = options.activation_input.has_value();
  MXQ_RETURN_IF_ERROR(CheckCombination(options.spec));
  checkpoint::Inputs inputs;
  if (flags.groups) MXQ_RETURN_IF_ERROR(ApplyGroups(*flags.groups, options, inputs));
  MXQ_RETURN_IF_ERROR(inputs.Add(call.input));
  if (options.activation_input) MXQ_RETURN_IF_ERROR(inputs.Add(*options.activation_input));
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan, checkpoint::PlanQuantize(call.input, options));
  return WriteFile(call, std::move(plan), inputs);
}

}  // namespace mxq::cli
