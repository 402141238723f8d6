#include "mxq/checkpoint/convert/conversion_report.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace mxq::checkpoint {

Report ReportOfShards(const Conversion& conversion, const std::set<Path>& shards) {
  Report report = {.facts = {{Fact::kFormat, NameOf(conversion.options.wishes.format)},
                             {Fact::kDialect, NameOf(conversion.dialect)},
                             {Fact::kRule, NameOf(conversion.rule)},
                             {Fact::kActivations,
                              conversion.quantizes_activations ? "quantized" : "unquantized"}},
                   .engines = conversion.engines,
                   .warnings = conversion.warnings,
                   .bits = conversion.bits};
  if (const auto& path = conversion.options.calibration)
    report.facts[Fact::kCalibration] = path->filename();
  for (const Path& name : shards) report.Add(conversion.shards.at(name).tasks);
  const auto is_requantized = [](const Outcome* outcome) {
    return outcome->action == Action::kRequantized &&
           outcome->statistics.rowwise.sum_squared_error > 0;
  };
  if (const auto count = std::ranges::count_if(report.tensors, is_requantized); count > 0) {
    report.warnings.push_back(absl::StrFormat(
        "quantized weights that were rounded a second time: %d; their error adds to the one they "
        "had, so convert the unquantized model if you have it",
        count));
  }
  return report;
}

Report ReportOfModel(const Conversion& conversion) {
  Report report = ReportOfShards(conversion, AllShards(conversion));
  report.Add(conversion.unsharded);
  report.files = {{FileFate::kCopied, conversion.side_files},
                  {FileFate::kOmitted, conversion.omitted}};
  return report;
}

void DescribePart(const Conversion& conversion, Report& report) {
  if (!conversion.options.part) return;
  report.facts[Fact::kPart] = conversion.options.part->Text();
  std::ranges::copy(OwnShards(conversion), std::back_inserter(report.files[FileFate::kAssigned]));
}

void ForgetErrors(Conversion& conversion) {
  for (auto& [name, plan] : conversion.shards) {
    for (Task& task : plan.tasks) {
      task.counted = std::nullopt;
      task.measured = false;
    }
  }
}

Report PreviewConversion(Conversion& conversion) {
  ForgetErrors(conversion);
  Report report = conversion.options.part ? ReportOfShards(conversion, OwnShards(conversion))
                                          : ReportOfModel(conversion);
  DescribePart(conversion, report);
  return report;
}

}  // namespace mxq::checkpoint
