// A launch's groups, whether its plan has them or an input does.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "mxq/kernels/format/tail.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::cpu {

class Groups {
 public:
  // `numbers` is the input Part::kGroups, if the plan has that.
  Groups(const Plan& plan, const void* numbers);

  std::span<const Group> all() const { return {groups_.begin(), groups_.end() - 1}; }
  const Group& past() const { return groups_.back(); }  // It has the totals.
  int IndexOfBand(int64_t band) const;

  uint64_t wrong() const { return wrong_; }

  void Clear(const Tails& tails) const;

 private:
  std::vector<Group> groups_;
  uint64_t wrong_ = 0;
};

}  // namespace mxq::cpu
