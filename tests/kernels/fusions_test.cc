// Activations and dbias.

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"

namespace mxq::test {
namespace {

using testing::Each;
using testing::ElementsAre;

MXQ_BACKEND_SUITE(Fusions, DevicesAndTargets());

std::vector<Fusion> EveryActivation() {
  std::vector<Fusion> fusions;
  for (const Activation activation : Every<Activation>()) {
    if (activation == Activation::kNone) continue;
    fusions.push_back({activation, /*backward=*/false, /*dbias=*/true});
    fusions.push_back({activation, /*backward=*/true, /*dbias=*/true});
  }
  return fusions;
}

// One row, so that its dbias is each fused value before it is rounded.
std::pair<Plan, Parts> Row(Dtype dtype, const Fusion& fusion, const std::vector<double>& x,
                           const std::vector<double>& a) {
  Parts inputs;
  inputs[Part::kValues] = reference::EncodeValues(dtype, x);
  inputs[Part::kActivationInput] = reference::EncodeValues(dtype, a);
  return {MakePlan({.encoding = {{std::ssize(x)}}, .dtype = dtype, .fusion = fusion}), inputs};
}

std::vector<double> DbiasOf(const Result& result) {
  return reference::DecodeValues(Dtype::kF32, result.parts[Part::kDbias]);
}

TEST_P(Fusions, AreAccurateOnGaussianInput) {
  for (const Fusion& fusion : EveryActivation()) {
    for (const Dtype dtype : Every<Dtype>()) {
      const Plan plan = MakePlan({.encoding = {.shape = {640, 512}, .direction = Direction::kBoth},
                                  .dtype = dtype,
                                  .fusion = fusion});
      ExpectConforms(plan, InputsFor(plan, 1));
    }
  }
}

TEST_P(Fusions, NanOrInfInEitherInputGivesNan) {
  for (const Fusion& fusion : EveryActivation()) {
    for (const double bad : {NAN, INFINITY, -INFINITY}) {
      const auto [plan, inputs] = Row(Dtype::kBf16, fusion, {bad, 1, 0}, {-1, bad, bad});
      const Result result = Launch(plan, inputs);
      const std::vector<double> sums = DbiasOf(result);
      EXPECT_THAT(result.parts[Part::kRowwiseScales], ElementsAre(255)) << Describe(plan);
      EXPECT_THAT(std::span(sums).first(fusion.backward ? 3 : 1), Each(testing::IsNan()))
          << Describe(plan);
    }
  }
}

TEST_P(Fusions, GatesAreOpenOrClosedFarFromZero) {
  const std::vector<double> far = {-0x1p127, -0x1p60, -2000, 2000, 0x1p60, 0x1p127};
  for (const Activation activation : {Activation::kGelu, Activation::kQgelu, Activation::kSilu}) {
    const auto [forward, x] = Row(Dtype::kF32, {activation, false, true}, far, {});
    EXPECT_THAT(DbiasOf(Launch(forward, x)), ElementsAre(0, 0, 0, 2000, 0x1p60, 0x1p127));
    const auto [backward, a] = Row(Dtype::kF32, {activation, true, true}, std::vector(6, 3.0), far);
    EXPECT_THAT(DbiasOf(Launch(backward, a)), ElementsAre(0, 0, 0, 3, 3, 3));
  }
}

TEST_P(Fusions, ReluHasNoSlopeAtZero) {
  const auto [plan, inputs] =
      Row(Dtype::kF32, {Activation::kRelu, true, true}, {5, 5, 5}, {-0.0, 0.0, 0x1p-149});
  EXPECT_THAT(DbiasOf(Launch(plan, inputs)), ElementsAre(0, 0, 5));
}

TEST_P(Fusions, F16OverflowIsACountedBlockButDbiasIsNotRounded) {
  const auto [plan, inputs] =
      Row(Dtype::kF16, {Activation::kSrelu, false, true}, {300, 1 + 0x1p-10}, {});
  const Result result = Launch(plan, inputs);
  EXPECT_EQ(result.statistics.nonfinite_blocks(), 1);
  EXPECT_THAT(DbiasOf(result), ElementsAre(90000, 1 + 0x1p-9 + 0x1p-20));
}

// In fp32, every band after the first would be lost.
TEST_P(Fusions, BandsAreAddedInF64) {
  std::vector<double> column(kBandRows * 41);
  for (size_t row = 0; row < column.size(); row += kBandRows) column[row] = row == 0 ? 0x1p24 : 1;
  Parts inputs;
  inputs[Part::kValues] = reference::EncodeValues(Dtype::kBf16, column);
  const Plan plan = MakePlan({.encoding = {{std::ssize(column), 1}}, .fusion = {.dbias = true}});
  EXPECT_THAT(DbiasOf(Launch(plan, inputs)), ElementsAre(0x1p24 + 40));
}

}  // namespace
}  // namespace mxq::test
