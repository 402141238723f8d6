// Plans, and what running one finds.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <variant>

#include "mxq/kernels/plan/any_plan.h"

namespace mxq::python {

// The plan of any operation. Python knows its operands by their order alone.
struct OwnedPlan {
  AnyPlan any() const {
    return std::visit([](const auto& each) { return AnyPlan(each); }, plan);
  }

  std::variant<Plan, MatmulPlan> plan;
};

// Rowwise and then colwise, each in the order of mxq.DirectionStatistics.
using Findings = std::array<std::tuple<uint64_t, double, double, uint64_t, uint64_t>, 2>;
Findings FindingsOf(const Statistics& statistics);

}  // namespace mxq::python
