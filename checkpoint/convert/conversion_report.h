// What is reported of a conversion, or of some of its shards.
#pragma once

#include <set>

#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/tasks/report.h"

namespace mxq::checkpoint {

// The conversion must outlive these.
Report ReportOfShards(const Conversion& conversion, const std::set<Path>& shards);
Report ReportOfModel(const Conversion& conversion);

// Adds which part this is, and its shards, if it is a part.
void DescribePart(const Conversion& conversion, Report& report);

// For a report of tensors that were not read.
void ForgetErrors(Conversion& conversion);

}  // namespace mxq::checkpoint
