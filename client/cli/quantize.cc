#include <string>
#include <utility>
#include <vector>

#include "mxq/client/checkpoint/file_kind.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/group_rows.h"
#include "mxq/client/cli/work.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {
namespace {

using checkpoint::Path;

// Adds any file that it reads to `sources`.
absl::Status ApplyGroups(const std::string& groups, checkpoint::QuantizeOptions& options,
                         std::vector<Path>& sources) {
  if (groups == "leading") {
    options.leading_groups = true;
    return absl::OkStatus();
  }
  const bool in_file = groups.starts_with('@');
  std::string text = groups;
  if (in_file) {
    MXQ_ASSIGN_OR_RETURN(text, checkpoint::ReadTextFile(sources.emplace_back(groups.substr(1))));
  }
  absl::StatusOr<std::vector<int64_t>> group_rows = ParseGroupRows(text);
  if (!group_rows.ok()) {
    return in_file ? WithContext(group_rows.status(), Quoted(sources.back().native()))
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
  std::vector<Path> sources = {call.input};
  if (options.activation_input) {
    options.spec.fusion.backward = true;
    sources.push_back(*options.activation_input);
  }
  MXQ_RETURN_IF_ERROR(CheckCombination(options.spec));
  if (flags.groups) MXQ_RETURN_IF_ERROR(ApplyGroups(*flags.groups, options, sources));
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan, checkpoint::PlanQuantize(call.input, options));
  return WriteFile(call, std::move(plan), sources, checkpoint::IsQuantized);
}

}  // namespace mxq::cli
