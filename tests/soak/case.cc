#include "mxq/tests/soak/case.h"

#include <utility>

#include "mxq/base/status.h"
#include "mxq/tests/harness/compare.h"

namespace mxq::soak {
namespace {

// Adds random plans that take `least` to `most` bytes. A third of them dequantize.
void Draw(std::deque<Case>& cases, size_t count, int64_t side, int64_t least, int64_t most) {
  for (test::Random random(side); cases.size() < count;) {
    QuantizeSpec spec = test::RandomSpec(random, /*max_groups=*/3, side, side);
    const bool dequantizes = cases.size() % 3 == 2;
    if (dequantizes && spec.encoding.direction == Direction::kBoth) continue;
    Plan plan =
        (dequantizes ? Plan::Create(DequantizeSpec{spec.encoding, spec.dtype}) : Plan::Create(spec))
            .value();
    const int64_t bytes = plan.total_bytes();
    if (least <= bytes && bytes <= most) cases.emplace_back(std::move(plan), random());
  }
}

}  // namespace

Case::Case(Plan plan, uint64_t seed)
    : plan_(std::move(plan)), inputs_(test::InputsFor(plan_, seed)) {}

absl::Status Case::Check(const test::Result& result) const {
  std::call_once(first_check_, [&] {
    if (test::CompareWithOracle(plan_, inputs_, result).ok()) approved_ = result;
  });
  if (approved_ && test::CompareExactly(result, *approved_).ok()) return absl::OkStatus();
  return WithContext(test::CompareWithOracle(plan_, inputs_, result), test::Describe(plan_));
}

Cases::Cases() {
  Draw(small_, 300, 70, 0, 16 << 10);
  Draw(medium_, 24, 400, 200 << 10, 1 << 20);
  Draw(large_, 3, 1200, 7 << 20, 14 << 20);
}

const Case& Cases::Pick(test::Random& random) const {
  const uint64_t draw = random() % 1000;
  const std::deque<Case>& cases = draw < 1 ? large_ : draw < 30 ? medium_ : small_;
  return cases[random() % cases.size()];
}

}  // namespace mxq::soak
