// Scripts rely on the JSON keys: add to them, but never rename or remove one.

#include "mxq/checkpoint/tasks/report.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

constexpr char kTensorsStart[] = ",\n  \"tensors\": {";

double Rounded(double value, int digits) {
  return std::strtod(absl::StrFormat("%.*g", digits, value).c_str(), nullptr);
}

std::string KeyOf(Yardstick yardstick) { return absl::StrCat(NameOf(yardstick), "_error"); }

Json DirectionJson(const DirectionStatistics& statistics, bool measured, int digits) {
  Json json = {{"nonfinite_blocks", statistics.nonfinite_blocks}};
  if (measured) {
    json["relative_rms_error"] = Rounded(statistics.RelativeRmsError(), digits);
    json["max_abs_error"] = Rounded(statistics.max_abs_error, digits);
    json["clipped_values"] = statistics.clipped_values;
    json["flushed_values"] = statistics.flushed_values;
  }
  return json;
}

Json SizesAndErrors(const Outcome& outcome, int digits) {
  Json json = {{"input_bytes", outcome.input_bytes}, {"output_bytes", outcome.output_bytes}};
  if (outcome.counted && HasRowwise(*outcome.counted)) {
    json["rowwise"] = DirectionJson(outcome.statistics.rowwise, outcome.measured, digits);
  }
  if (outcome.counted && HasColwise(*outcome.counted)) {
    json["colwise"] = DirectionJson(outcome.statistics.colwise, outcome.measured, digits);
  }
  return json;
}

Json TensorJson(const Outcome& outcome, int digits) {
  Json json = SizesAndErrors(outcome, digits);
  json["action"] = NameOf(outcome.action);
  json["dtype"] = NameOf(outcome.tensor.type);
  json["shape"] = outcome.tensor.shape;
  if (outcome.format) json["format"] = NameOf(*outcome.format);
  if (!outcome.reason.empty()) json["reason"] = outcome.reason;
  if (outcome.yardstick) {
    json[KeyOf(*outcome.yardstick)] =
        Rounded(outcome.statistics.rowwise.RelativeRmsError(), digits);
  }
  return json;
}

}  // namespace

void Report::Add(std::span<const Task> tasks) {
  for (const Task& task : tasks) {
    if (task.is_file && task.action == Action::kExact) {
      packed_bytes.input += task.input_bytes;
      packed_bytes.output += task.output_bytes;
    }
    if (task.is_file) continue;
    tensors.push_back(&task);
    total.input_bytes += task.input_bytes;
    total.output_bytes += task.output_bytes;
    if (task.yardstick) {
      errors[*task.yardstick] += task.statistics.rowwise;
      continue;
    }
    total.statistics += task.statistics;
    total.measured |= task.measured;
    if (task.counted) total.counted = task.counted;
  }
}

std::string ReportJson(const Report& report, int digits) {
  Json json = SizesAndErrors(report.total, digits);
  for (const auto& [key, text] : report.facts) json[NameOf(key)] = text;
  for (const auto& [fate, names] : report.files) json[absl::StrCat(NameOf(fate), "_files")] = names;
  for (const auto& [yardstick, error] : report.errors) {
    json[KeyOf(yardstick)] = Rounded(error.RelativeRmsError(), digits);
  }
  if (report.engines) {
    json["engines"] = Json::array();
    for (const auto& [name, version, gpus] : *report.engines) {
      json["engines"].push_back(name);
      json["engine_details"][name] = {{"version", version}, {"gpus", gpus}};
    }
  }
  if (report.file_bytes) {
    json["input_file_bytes"] = report.file_bytes->input;
    json["output_file_bytes"] = report.file_bytes->output;
  }
  if (report.bits) json["bits_per_weight"] = Rounded(*report.bits, digits);
  if (report.seconds) json["seconds"] = *report.seconds;
  json["warnings"] = report.warnings;
  // A line for each tensor suits grep, and spares holding them all as a tree.
  std::string text = Dump(json, /*indent=*/2);
  text.replace(text.rfind('\n'), text.npos, kTensorsStart);
  const char* separator = "";
  for (const Outcome* outcome : report.tensors) {
    absl::StrAppend(&text, std::exchange(separator, ","), "\n    ", Dump(outcome->FullName()), ": ",
                    Dump(TensorJson(*outcome, digits)));
  }
  return text + "\n  }\n}\n";
}

absl::StatusOr<std::vector<LoadingEngine>> EnginesIn(const std::string& report_json) {
  const size_t end = report_json.find(kTensorsStart);
  MXQ_ASSIGN_OR_RETURN(
      const Json json,
      ParseObject(end == std::string::npos ? report_json : report_json.substr(0, end) + "}"));
  std::vector<LoadingEngine> engines;
  for (const Json& name : Member(json, "engines")) {
    if (!name.is_string()) return InvalidArgument("\"engines\" must be a list of strings");
    const Json& details = Member(Member(json, "engine_details"), name.get<std::string>());
    engines.push_back({name, StringMember(details, "version").value_or(""),
                       StringMember(details, "gpus").value_or("")});
  }
  return engines;
}

}  // namespace mxq::checkpoint
