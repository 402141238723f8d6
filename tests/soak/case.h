// The work that the clients repeat.
#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "mxq/tests/harness/guarded_run.h"

namespace mxq::soak {

// A plan and its inputs. Thread-safe.
class Case {
 public:
  Case(Plan plan, uint64_t seed);

  const Plan& plan() const { return plan_; }
  const test::Bytes& input(Part part) const { return inputs_[part]; }

  // The oracle is slow, so it is spared results that equal one which it has approved.
  absl::Status Check(const test::Result& result) const;

 private:
  const Plan plan_;
  const test::Parts inputs_;
  mutable std::once_flag first_check_;
  mutable std::optional<test::Result> approved_;
};

// Every mode, in three sizes. Thread-safe.
class Cases {
 public:
  Cases();

  // Mostly a few KiB, which is where calls race. Some pass a flow-control window, and a few take
  // several slabs.
  const Case& Pick(test::Random& random) const;

 private:
  std::deque<Case> small_;
  std::deque<Case> medium_;
  std::deque<Case> large_;
};

}  // namespace mxq::soak
