#include "mxq/kernels/gpu/launch_groups.h"

#include <algorithm>

#include "mxq/kernels/plan/common.h"

namespace mxq::gpu {

GroupTable TableIn(void* memory, const Plan& plan) {
  const auto count = static_cast<int32_t>(plan.group_count());
  auto* groups = static_cast<Group*>(memory);
  return {groups, reinterpret_cast<int32_t*>(groups + count + 1), count};
}

int64_t MostUnits(const Plan& plan, const Cut& cut) {
  int64_t units = 0;
  for (const int64_t rows : plan.encoding().group_rows)
    units += cut.UnitsOf(static_cast<int>(rows));
  if (!plan.has_device_groups()) return units;
  if (cut.rows > 0) return MostPaddedRows(plan.rows(), plan.group_count(), cut.rows) / cut.rows;

  // A group has at most `times` the tiles that its rows would in whole bands, and a surplus. That
  // is largest where a band has just grown taller. Once suits large groups, and twice small ones.
  const auto bound = [&](int64_t times) {
    int64_t surplus = 0;
    for (const int rows : {1, 9, 17, 33, 65}) {
      surplus = std::max(surplus, cut.UnitsOf(rows) - times * rows * cut.across / kBandRows);
    }
    return times * plan.rows() * cut.across / kBandRows +
           std::min(plan.group_count(), plan.rows()) * surplus;
  };
  return std::min(bound(1), bound(2));
}

}  // namespace mxq::gpu
