// What a command that wrote tensors has to say.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "mxq/client/checkpoint/side_files.h"
#include "mxq/client/checkpoint/task.h"

namespace mxq::cli {

struct Report {
  // The job must outlive the report.
  void Add(const checkpoint::FileJob& job);

  // What every quantized tensor was asked for, but for shape and dtype. Null if there is none.
  const QuantizeSpec* quantize_spec() const;

  std::string output;
  double seconds = 0;
  std::vector<const checkpoint::Task*> tasks;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  Statistics statistics;  // Of all tasks together.
  std::optional<checkpoint::SideFiles> side_files;
  std::vector<std::string> warnings;
};

// "quantized", "dequantized" or "copied".
const char* ActionOf(const checkpoint::Task& task);

std::string ReportText(const Report& report);
std::string ReportJson(const Report& report);

// The result goes to standard output, and warnings to standard error.
void Print(const Report& report, bool json);

}  // namespace mxq::cli
