// Edges, layouts and groups.

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <vector>

#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"

namespace mxq::test {
namespace {

MXQ_BACKEND_SUITE(Shapes, DevicesAndTargets());
MXQ_BACKEND_SUITE(Groups, Devices());

QuantizeSpec Grouped(const std::vector<int64_t>& group_rows, int64_t cols, ScaleLayout layout) {
  const int64_t rows = std::reduce(group_rows.begin(), group_rows.end());
  return {{{rows, cols}, group_rows, Element::kE4M3, Direction::kBoth, layout}};
}

TEST_P(Shapes, PlainRowsOfEveryShortLength) {
  for (const Dtype dtype : Every<Dtype>()) {
    for (int64_t cols = 0; cols <= 72; ++cols) {
      ExpectBothWaysConform(
          {.encoding = {{9, cols}}, .dtype = dtype, .report_errors = cols % 3 == 0});
    }
  }
}

TEST_P(Shapes, EveryModeAtTheEdgesOfTiles) {
  const std::vector<std::vector<int64_t>> shapes = {
      {0, 64},    {5, 0},    {1, 1},     {70},      {17, 32},   {2, 5, 96}, {127, 129},
      {128, 128}, {257, 40}, {33, 1568}, {3, 2880}, {34, 2049}, {300, 7}};
  for (const auto& shape : shapes) {
    for (const Direction direction : Every<Direction>()) {
      for (const ScaleLayout layout : Every<ScaleLayout>()) {
        for (const Dtype dtype : Every<Dtype>()) {
          ExpectBothWaysConform({{shape, {}, Element::kE4M3, direction, layout}, dtype});
        }
      }
    }
  }
}

TEST_P(Shapes, TransposedDataAtTheEdgesOfTiles) {
  for (const int64_t cols : {1, 33, 2065}) {
    for (const ScaleLayout layout : {ScaleLayout::kCompact, ScaleLayout::kGfx950}) {
      QuantizeSpec spec = Grouped({15, 0, 145, 1}, cols, layout);
      spec.encoding.transpose_colwise = true;
      ExpectBothWaysConform(spec, {.row_gap = 3});
    }
  }
}

TEST_P(Shapes, MisalignedBuffersGiveTheSameBytes) {
  for (const Dtype dtype : Every<Dtype>()) {
    for (const int misalign : {1, 2, 3, 4}) {
      for (const Direction direction : {Direction::kRowwise, Direction::kBoth}) {
        ExpectBothWaysConform({{{40, 256}, {}, Element::kE4M3, direction}, dtype}, {misalign});
      }
    }
  }
}

TEST_P(Shapes, RowsWithGapsGiveTheSameBytes) {
  const Fusion backward = {.activation = Activation::kRelu, .backward = true, .dbias = true};
  for (const Dtype dtype : Every<Dtype>()) {
    for (const int row_gap : {1, 24}) {
      for (const int64_t cols : {0, 70, 256, 2112}) {
        const Skew skew = {.row_gap = row_gap};
        ExpectBothWaysConform({{{130, cols}}, dtype}, skew);
        const Encoding both = Grouped({3, 0, 37}, cols, ScaleLayout::kSwizzled).encoding;
        ExpectBothWaysConform({.encoding = both, .dtype = dtype, .fusion = backward}, skew);
      }
    }
  }
}

TEST_P(Shapes, PlainTensorsOfManyTasks) {
  ExpectBothWaysConform({.encoding = {{700'001}}, .report_errors = true});
  ExpectBothWaysConform({.encoding = {{613, 1001}}});
  ExpectBothWaysConform({.encoding = {{613, 1024}}, .report_errors = true});
}

TEST_P(Shapes, RandomSpecs) {
  Random random(2024);
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    ExpectBothWaysConform(RandomSpec(random, 4, 300, 300));
  }
}

TEST_P(Shapes, SquaresGiveBothDirectionsTheSameData) {
  for (const int64_t cols : {70, 256}) {
    QuantizeSpec spec = Grouped({33, 0, 5, 130}, cols, ScaleLayout::kSwizzled);
    spec.block = ScaleBlock::k32x32;
    const Plan plan = MakePlan(spec);
    const Parts inputs = InputsFor(plan, 2);
    const Result result = Launch(plan, inputs);
    MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, result));
    EXPECT_EQ(result.parts[Part::kRowwiseData], result.parts[Part::kColwiseData]);
  }
}

TEST_P(Shapes, PaddingIsWrittenAsZero) {
  const Plan plan = MakePlan({{.shape = {1, 32}, .scale_layout = ScaleLayout::kSwizzled}});
  Parts inputs;
  inputs[Part::kValues] = reference::EncodeValues(Dtype::kBf16, std::vector<double>(32, 1.0));
  Bytes expected(512);
  expected[0] = 119;
  EXPECT_EQ(Launch(plan, inputs).parts[Part::kRowwiseScales], expected);
}

TEST_P(Groups, EachHasItsOwnTile) {
  const Plan plan = MakePlan(
      {{.shape = {2, 1, 32}, .group_rows = {1, 1}, .scale_layout = ScaleLayout::kSwizzled}});
  std::vector<double> values(64, 1.0);
  values[32] = 2;
  Parts inputs;
  inputs[Part::kValues] = reference::EncodeValues(Dtype::kBf16, values);
  Bytes expected(1024);
  expected[0] = 119;
  expected[512] = 120;
  EXPECT_EQ(Launch(plan, inputs).parts[Part::kRowwiseScales], expected);
}

TEST_P(Groups, MayBeEmptyOrUneven) {
  for (const std::vector<int64_t>& rows :
       {std::vector<int64_t>{0, 128, 0}, {1, 127}, {0, 0}, {17, 0, 200, 257}}) {
    for (const ScaleLayout layout : Every<ScaleLayout>()) {
      QuantizeSpec spec = Grouped(rows, 200, layout);
      ExpectBothWaysConform(spec);
      spec.fusion.dbias = true;
      ExpectBothWaysConform(spec);
    }
  }
}

// A GPU's tiles are the wider the fewer rows they have.
TEST_P(Groups, OfEveryHeightOfTile) {
  for (const ScaleLayout layout : Every<ScaleLayout>()) {
    for (const bool transposes : {false, true}) {
      QuantizeSpec spec =
          Grouped({1, 8, 9, 16, 17, 32, 33, 64, 65, 3}, transposes ? 2093 : 2184, layout);
      spec.encoding.transpose_colwise = transposes;
      spec.fusion.dbias = true;
      ExpectBothWaysConform(spec);
    }
  }
}

TEST_P(Groups, AsManyAsTheLimit) {
  Random random(1);
  std::vector<int64_t> rows(kMaxGroups);
  for (int64_t& count : rows) count = random() % 16 == 0 ? random() % 40 : 0;
  rows.back() = 130;
  for (const ScaleLayout layout : {ScaleLayout::kCompact, ScaleLayout::kSwizzled}) {
    QuantizeSpec spec = Grouped(rows, 40, layout);
    spec.fusion.dbias = true;
    ExpectBothWaysConform(spec);
  }
}

TEST_P(Groups, EqualSeparateCalls) {
  Random random(7);
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    const Plan plan = MakePlan(RandomSpec(random, 6, 300, 200));
    const Parts inputs = InputsFor(plan, seed);
    Result joined;
    for (size_t group = 0; group < plan.encoding().group_rows.size(); ++group) {
      QuantizeSpec alone = plan.spec();
      alone.encoding.shape = {plan.encoding().group_rows[group], plan.cols()};
      alone.encoding.group_rows = {};
      Parts share;
      for (const Part part : plan.inputs()) {
        const std::vector<int64_t> offsets = plan.GroupOffsets(part);
        share[part].assign(inputs[part].begin() + offsets[group],
                           inputs[part].begin() + offsets[group + 1]);
      }
      const Result result = Launch(MakePlan(alone), share);
      for (const Part part : plan.outputs()) {
        EXPECT_EQ(joined.parts[part].size(), plan.GroupOffsets(part)[group]);
        std::ranges::copy(result.parts[part], std::back_inserter(joined.parts[part]));
      }
      joined.statistics += result.statistics;
    }
    MXQ_EXPECT_OK(CompareExactly(Launch(plan, inputs), joined)) << Describe(plan);
  }
}

TEST_P(Groups, AThousandRepeatsUnderLoadAreIdentical) {
  if (GetParam().name.starts_with("emulated")) GTEST_SKIP() << "the emulator has no races";
  QuantizeSpec spec = Grouped({130, 0, 61, 300}, 264, ScaleLayout::kSwizzled);
  spec.fusion = {.activation = Activation::kGelu, .backward = true, .dbias = true};
  const Plan plan = MakePlan(spec);
  const Parts inputs = InputsFor(plan, 1);
  const Result first = Launch(plan, inputs);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 250; ++i) MXQ_ASSERT_OK(CompareExactly(Launch(plan, inputs), first));
    });
  }
}

}  // namespace
}  // namespace mxq::test
