// A report, for people.
#pragma once

#include <string>

#include "mxq/checkpoint/tasks/report.h"

namespace mxq::cli {

enum class Detail { kSummary, kEveryTensor };

std::string ReportText(const checkpoint::Report& report, Detail detail);

}  // namespace mxq::cli
