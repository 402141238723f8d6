#include "mxq/kernels/cpu/groups.h"

#include <algorithm>

#include "mxq/kernels/plan/common.h"
#include "mxq/kernels/plan/tails.h"

namespace mxq::cpu {

Groups::Groups(const Plan& plan, const void* numbers) {
  Encoding encoding = plan.encoding();
  const GroupNumbers given = NumbersOf(plan, numbers);
  const auto all_rows = static_cast<int32_t>(plan.rows());
  for (int32_t group = 0, start = 0; group < encoding.device_groups.count; ++group) {
    const int32_t origin = given.are_ends ? 0 : start;
    const int32_t end = origin + ClampRows(given[group], start - origin, all_rows - origin);
    wrong_ += end - origin != given[group] ? 1 : 0;
    encoding.group_rows.push_back(end - start);
    start = end;
  }
  encoding.group_rows.push_back(0);
  groups_ = PlaceGroups(encoding);
}

int Groups::IndexOfBand(int64_t band) const {
  const auto first_band = [this](int group) { return groups_[group].first_band; };
  return FindGroup(static_cast<int>(all().size()), band, first_band);
}

void Groups::Clear(const Tails& tails) const {
  for (const Tail& tail : tails.of) {
    for (int64_t run = 0; run < tail.runs; ++run) {
      uint8_t* first = tail.output + run * tail.run_bytes;
      std::fill(first + tail.Start(past()), first + tail.run_bytes, 0);
    }
  }
}

}  // namespace mxq::cpu
