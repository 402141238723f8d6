// Groups that only the device knows.

#include <cstdint>
#include <vector>

#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"
#include "mxq/tests/harness/plain_form.h"

namespace mxq::test {
namespace {

MXQ_BACKEND_SUITE(OnDevice, Devices());

using Numbers = std::vector<int64_t>;

QuantizeSpec WithEverything(int64_t rows, int64_t cols, const DeviceGroups& groups,
                            ScaleLayout layout) {
  return {.encoding = {.shape = {rows, cols},
                       .direction = Direction::kBoth,
                       .scale_layout = layout,
                       .device_groups = groups},
          .fusion = {Activation::kSwiglu, /*backward=*/true, /*dbias=*/true, /*row_weights=*/true}};
}

TEST_P(OnDevice, RandomSpecs) {
  Random random(21);
  for (int i = 0; i < 150 && !HasFailure(); ++i) {
    ExpectBothWaysConform(RandomWholeSpec(random, 5, 150, 200),
                          {.misalign = i % 7 == 0 ? 1 : 0, .row_gap = i % 5 == 0 ? 8 : 0});
  }
}

// These take the most padding, and the most tiles, that their rows can.
TEST_P(OnDevice, TheWorstCasesFit) {
  for (const ScaleLayout layout : Every<ScaleLayout>()) {
    for (const int64_t rows : {1, 9, 17, 33, 65, 129, 193, 257}) {
      const Plan plan = MakePlan({.encoding = {.shape = {3 * rows, 264},
                                               .direction = Direction::kBoth,
                                               .scale_layout = layout,
                                               .device_groups = {3}}});
      Parts inputs = InputsFor(plan, 1);
      inputs[Part::kGroups] = GroupsInput(plan.encoding().device_groups, {rows, rows, rows});
      ExpectConforms(plan, inputs);
    }
  }
}

TEST_P(OnDevice, WrongNumbersAreCutShortAndCounted) {
  struct Case {
    DeviceGroups groups;
    Numbers numbers;
    uint64_t wrong;
  };
  const Case cases[] = {{{3}, {60, 40, 0}, 0},
                        {{3}, {60, 41, 0}, 1},
                        {{3}, {-1, 30, INT32_MIN}, 2},
                        {{3}, {INT32_MAX, INT32_MAX, INT32_MAX}, 3},
                        {{3, false, IndexType::kI64}, {5, (int64_t{1} << 32) + 5, INT64_MIN}, 2},
                        {{3, true}, {60, 59, 100}, 1},
                        {{3, true}, {-5, 101, 100}, 2},
                        {{3, true, IndexType::kI64}, {10, INT64_MAX, 20}, 2}};
  for (const auto& [groups, numbers, wrong] : cases) {
    const Plan plan = MakePlan(WithEverything(100, 48, groups, ScaleLayout::kSwizzled));
    Parts inputs = InputsFor(plan, 1);
    inputs[Part::kGroups] = GroupsInput(groups, numbers);
    const Result result = Launch(plan, inputs);
    MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, result)) << numbers[1];
    EXPECT_EQ(result.statistics.wrong_groups, wrong) << numbers[1];
  }
}

TEST_P(OnDevice, GivesTheBitsThatTheHostsGroupsDo) {
  for (const int64_t count : {1, 7, 256, 257, 700}) {
    const Plan plan = MakePlan(WithEverything(400, 80, {count}, ScaleLayout::kCompact));
    const Parts inputs = InputsFor(plan, count);
    const Plan plain = PlainPlan(plan, inputs);
    Result got = Launch(plan, inputs);
    got.parts = PlainParts(plan, plain, got.parts).value();
    MXQ_EXPECT_OK(CompareExactly(got, Launch(plain, PlainParts(plan, plain, inputs).value())))
        << count;
  }
}

}  // namespace
}  // namespace mxq::test
