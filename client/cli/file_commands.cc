// The commands that read and write files. Each plans from headers alone, and then does the work.

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/decompression.h"
#include "mxq/checkpoint/convert/plan_layers.h"
#include "mxq/checkpoint/convert/reversal.h"
#include "mxq/checkpoint/inspect/inspection.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/group_rows.h"
#include "mxq/client/cli/hub.h"
#include "mxq/client/cli/work.h"
#include "mxq/kernels/plan/options.h"

namespace mxq::cli {
namespace {

// Empty if neither flag was given. It adds any file that it reads to `inputs`.
absl::StatusOr<std::vector<int64_t>> GroupRowsOf(const GroupFlags& flags,
                                                 checkpoint::Inputs& inputs) {
  const std::optional<std::string>& given = flags.counts ? flags.counts : flags.offsets;
  if (!given) return std::vector<int64_t>();
  const auto parse = flags.counts ? ParseGroupRows : ParseGroupEnds;
  if (!given->starts_with('@')) {
    absl::StatusOr<std::vector<int64_t>> rows = parse(*given);
    if (rows.ok()) return rows;
    return WrongCall(WithContext(rows.status(), flags.counts ? "--groups" : "--offsets"));
  }
  const std::string path = given->substr(1);
  MXQ_RETURN_IF_ERROR(inputs.Add(path));
  MXQ_ASSIGN_OR_RETURN(const std::string text, checkpoint::ReadTextFile(path));
  return WithContext(parse(text), Quoted(path));
}

// Flags that suit not even an empty tensor contradict each other.
absl::Status CheckCombination(QuantizeSpec spec) {
  spec.encoding.shape = {0};
  return WrongCall(Plan::Create(std::move(spec)).status());
}

absl::Status CheckDestination(const Call& call, const checkpoint::Inputs& inputs) {
  return call.destination ? WrongCall(inputs.CheckNoneIs({*call.destination})) : absl::OkStatus();
}

}  // namespace

absl::Status Quantize(const Call& call, const QuantizeFlags& flags) {
  checkpoint::QuantizeOptions options = flags.options;
  options.spec.fusion.backward = options.activation_input.has_value();
  options.spec.fusion.row_weights = options.row_weights.has_value();
  options.spec.column_weights = options.column_weights.has_value();
  options.spec.encoding.element = flags.element.value_or(Element::kE4M3);
  if (options.tensor_scale) options.spec.tensor_scales = TensorScales::kGiven;
  if (flags.element) MXQ_RETURN_IF_ERROR(WrongCall(CheckNamedElement(options.spec.encoding)));
  if (options.tensor_scale) MXQ_RETURN_IF_ERROR(WrongCall(CheckTensorScale(*options.tensor_scale)));
  MXQ_RETURN_IF_ERROR(CheckCombination(options.spec));
  checkpoint::Inputs inputs;
  options.leading_groups = flags.groups.counts == "leading";
  if (!options.leading_groups) {
    MXQ_ASSIGN_OR_RETURN(options.spec.encoding.group_rows, GroupRowsOf(flags.groups, inputs));
  }
  MXQ_RETURN_IF_ERROR(inputs.Add(call.input));
  for (const auto& path : {options.activation_input, options.row_weights, options.column_weights}) {
    if (path) MXQ_RETURN_IF_ERROR(inputs.Add(*path));
  }
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan, checkpoint::PlanQuantize(call.input, options));
  return WriteFile(call, std::move(plan), inputs);
}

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

absl::Status Matmul(const Call& call, const MatmulFlags& flags) {
  checkpoint::Inputs inputs;
  MXQ_RETURN_IF_ERROR(inputs.Add(call.input));
  MXQ_RETURN_IF_ERROR(inputs.Add(flags.b));
  checkpoint::MatmulOptions options = flags.options;
  MXQ_ASSIGN_OR_RETURN(options.group_rows, GroupRowsOf(flags.groups, inputs));
  MXQ_ASSIGN_OR_RETURN(checkpoint::FilePlan plan,
                       checkpoint::PlanMatmul(call.input, flags.b, options));
  return WriteFile(call, std::move(plan), inputs);
}

absl::Status Convert(Call call, const ConvertFlags& flags) {
  MXQ_RETURN_IF_ERROR(CheckCombination(
      {.encoding = {.format = flags.options.wishes.format}, .rule = flags.options.rule}));
  MXQ_RETURN_IF_ERROR(WrongCall(checkpoint::CheckOptions(flags.options)));
  if (call.output.path.empty() && !flags.dry_run) {
    return WrongCall(InvalidArgument("OUT_DIR is required"));
  }
  checkpoint::ConvertOptions options = flags.options;
  options.force = call.output.force;
  call.engine.may_change_device = true;
  options.on_wait = [&call] {
    call.console->Tell("waiting for another mxq that is writing to " +
                       Quoted(call.output.path.native()));
  };
  MXQ_ASSIGN_OR_RETURN(const checkpoint::Path model, FindModel(call.input, flags.revision));
  MXQ_ASSIGN_OR_RETURN(checkpoint::Conversion conversion,
                       checkpoint::PlanConversion(model, call.output.path, options));
  if (!flags.dry_run) {
    return WriteOutput(call, std::bind_front(checkpoint::RunConversion, std::ref(conversion)));
  }
  Print(call, checkpoint::PreviewConversion(conversion), Detail::kEveryTensor);
  return absl::OkStatus();
}

absl::Status Compress(Call call, const checkpoint::CompressOptions& options) {
  const checkpoint::Path destination = call.destination.value_or(call.output.path);
  MXQ_ASSIGN_OR_RETURN(checkpoint::Compression compression,
                       checkpoint::PlanCompression(call.input, destination, options));
  MXQ_RETURN_IF_ERROR(CheckDestination(call, compression.inputs));
  call.engine.may_change_device = true;
  if (!options.NeedsEngine()) call.engine = CpuByDefault(call.engine);
  return WriteOutput(
      call, std::bind_front(checkpoint::RunCompression, std::ref(compression), call.output));
}

absl::Status Decompress(Call call, const DecompressFlags& flags) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::Decompression decompression,
                       checkpoint::PlanDecompression(call.input, flags.base));
  MXQ_RETURN_IF_ERROR(CheckDestination(call, decompression.inputs));
  call.engine = CpuByDefault(call.engine);
  return WriteOutput(
      call, std::bind_front(checkpoint::RunDecompression, std::ref(decompression), call.output));
}

absl::Status Inspect(Call call, const InspectFlags& flags) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::Inspection inspection,
                       checkpoint::PlanInspection(call.input, flags.original, flags.base));
  call.engine = CpuByDefault(call.engine);
  MXQ_ASSIGN_OR_RETURN(
      checkpoint::Report report,
      RunWork(call, std::bind_front(checkpoint::RunInspection, std::ref(inspection))));
  report.seconds = std::nullopt;  // Most often only headers were read, and a rate would mislead.
  report.facts[checkpoint::Fact::kPath] = call.input;
  Print(call, report, flags.original || flags.tensors ? Detail::kEveryTensor : Detail::kSummary);
  return absl::OkStatus();
}

}  // namespace mxq::cli
