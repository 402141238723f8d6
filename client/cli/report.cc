#include "mxq/client/cli/report.h"

#include <iostream>

#include "mxq/client/cli/units.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {

void Report::Add(const checkpoint::FileJob& job) {
  for (const checkpoint::Task& task : job.tasks) {
    tasks.push_back(&task);
    input_bytes += task.input_bytes();
    output_bytes += task.output_bytes();
    statistics += task.statistics;
    if (const uint64_t blocks = task.statistics.nonfinite_blocks(); blocks > 0) {
      warnings.push_back(absl::StrFormat("tensor %s: %s held NaN or Inf, and became all NaN",
                                         Quoted(task.name), CountText(blocks, "block")));
    }
  }
}

const QuantizeSpec* Report::quantize_spec() const {
  for (const checkpoint::Task* task : tasks) {
    if (task->plan && task->plan->operation() == Operation::kQuantize) return &task->plan->spec();
  }
  return nullptr;
}

const char* ActionOf(const checkpoint::Task& task) {
  if (!task.plan) return "copied";
  return task.plan->operation() == Operation::kQuantize ? "quantized" : "dequantized";
}

void Print(const Report& report, bool json) {
  for (const std::string& warning : report.warnings) {
    std::cerr << "mxq: warning: " << warning << '\n';
  }
  std::cout << (json ? ReportJson(report) : ReportText(report));
}

}  // namespace mxq::cli
