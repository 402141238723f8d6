// Scripts rely on these keys: add to them, but never rename or remove one.

#include "mxq/client/checkpoint/json.h"
#include "mxq/client/cli/report.h"

namespace mxq::cli {
namespace {

using checkpoint::Json;

Json DirectionJson(const DirectionStatistics& statistics, bool with_errors) {
  Json json = {{"nonfinite_blocks", statistics.nonfinite_blocks}};
  if (with_errors) {
    json["relative_rms_error"] = statistics.RelativeRmsError();
    json["max_abs_error"] = statistics.max_abs_error;
    json["clipped_values"] = statistics.clipped_values;
    json["flushed_values"] = statistics.flushed_values;
  }
  return json;
}

void AddStatistics(Json& json, const Statistics& statistics, const QuantizeSpec& spec) {
  if (HasRowwise(spec.encoding.direction)) {
    json["rowwise"] = DirectionJson(statistics.rowwise, spec.report_errors);
  }
  if (HasColwise(spec.encoding.direction)) {
    json["colwise"] = DirectionJson(statistics.colwise, spec.report_errors);
  }
}

Json TaskJson(const checkpoint::Task& task) {
  Json json = {{"action", ActionOf(task)},
               {"input_bytes", task.input_bytes()},
               {"output_bytes", task.output_bytes()}};
  if (!task.plan) {
    json["reason"] = task.copy_reason;
  } else if (task.plan->operation() == Operation::kQuantize) {
    AddStatistics(json, task.statistics, task.plan->spec());
  }
  return json;
}

}  // namespace

std::string ReportJson(const Report& report) {
  Json json = {{"output", report.output},           {"seconds", report.seconds},
               {"input_bytes", report.input_bytes}, {"output_bytes", report.output_bytes},
               {"warnings", report.warnings},       {"tensors", Json::object()}};
  for (const checkpoint::Task* task : report.tasks) json["tensors"][task->name] = TaskJson(*task);
  if (const QuantizeSpec* spec = report.quantize_spec()) {
    AddStatistics(json, report.statistics, *spec);
  }
  if (report.side_files) {
    json["copied_files"] = report.side_files->copied;
    json["omitted_files"] = report.side_files->omitted;
  }
  return checkpoint::Dump(json, /*indent=*/2) + "\n";
}

}  // namespace mxq::cli
