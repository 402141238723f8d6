// How far a command has come, for Prometheus. docs/operations.md lists the series.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "mxq/client/cli/console.h"

namespace mxq::cli {

struct JobMetrics {
  std::optional<std::string> file;     // For node_exporter's textfile collector.
  std::optional<std::string> gateway;  // A Pushgateway's URL.
  // The labels.
  std::string command;
  std::string output;
  std::string part;
};

// Reports the console's progress while `job` runs, and then how it ended. A file that cannot be
// written at the start is an error. After that, the job matters more, and failures are warned of.
absl::Status RunReporting(const JobMetrics& metrics, Console& console,
                          const std::function<absl::Status()>& job);

}  // namespace mxq::cli
