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
    if (activation == Activation::kNone || IsGated(activation)) continue;
    fusions.push_back({activation, /*backward=*/false, /*dbias=*/true});
    fusions.push_back({activation, /*backward=*/true, /*dbias=*/true});
  }
  return fusions;
}

std::vector<Fusion> EveryGatedActivation() {
  std::vector<Fusion> fusions;
  for (const Activation activation : Every<Activation>()) {
    for (const bool backward : {false, true}) {
      if (IsGated(activation))
        fusions.push_back({activation, backward, /*dbias=*/true, /*row_weights=*/true});
    }
  }
  return fusions;
}

// One row, so that its dbias is each fused value before it is rounded.
std::pair<Plan, Parts> Row(Dtype dtype, const Fusion& fusion, const std::vector<double>& x,
                           const std::vector<double>& a) {
  Parts inputs;
  inputs[Part::kValues] = reference::EncodeValues(dtype, x);
  inputs[Part::kActivationInput] = reference::EncodeValues(dtype, a);
  inputs[Part::kRowWeights] = reference::EncodeValues(Dtype::kF32, {0.5});
  return {MakePlan({.encoding = {ShapeAfter(fusion, {std::ssize(x)}).value()},
                    .dtype = dtype,
                    .fusion = fusion}),
          inputs};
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

// Halves that end inside a thread's values, inside a block, inside a tile, and with one.
TEST_P(Fusions, GatedAreAccurateAtEveryWidth) {
  for (int turn = 0; const Fusion& fusion : EveryGatedActivation()) {
    for (const int64_t cols : {2, 70, 80, 512, 4200}) {
      const Plan plan = MakePlan(
          {.encoding = {.shape = {cols > 512 ? 5 : 150, cols}, .direction = Direction::kBoth},
           .dtype = Every<Dtype>()[turn++ % 3],
           .fusion = fusion});
      ExpectConforms(plan, InputsFor(plan, 1));
    }
  }
}

TEST_P(Fusions, OssClampsItsGatesAndUps) {
  const std::vector<double> pairs = {9, 9, 7, -7, 7, -7.5, 100, 3, 7, 7, -100, 0, 0, 0, 0, 0};
  const double open = 7 / (1 + std::exp(-1.702 * 7));
  const auto near = [](double value) { return testing::DoubleNear(value, 1e-3); };
  const auto [forward, x] =
      Row(Dtype::kBf16, {Activation::kSwigluOss, false, true, true}, pairs, {});
  EXPECT_THAT(DbiasOf(Launch(forward, x)),
              ElementsAre(near(open * 4), near(open * -3), near(open * -3), near(open * 2),
                          near(open * 4), near(0), 0, 0));
  const auto [backward, a] =
      Row(Dtype::kBf16, {Activation::kSwigluOss, true, true, true}, std::vector(8, 2.0), pairs);
  const std::vector<double> gradients = DbiasOf(Launch(backward, a));
  EXPECT_THAT(std::span(gradients).first(10), ElementsAre(0, 0, near(-6), near(open), near(-6), 0,
                                                          0, near(open), near(8), near(open)));
}

TEST_P(Fusions, NanOrInfInAnyInputOfAGateSpoilsItsBlock) {
  for (const Fusion& fusion : EveryGatedActivation()) {
    for (const double bad : {NAN, INFINITY, -INFINITY}) {
      for (const int64_t cols : {2, 32}) {
        const Plan plan = MakePlan({.encoding = {{cols}}, .fusion = fusion});
        for (const Part part : plan.inputs()) {
          for (const bool is_last : {false, true}) {
            const Dtype dtype = std::get<Dtype>(plan.type(part));
            Parts inputs = InputsFor(plan, 1);
            std::vector<double> values = reference::DecodeValues(dtype, inputs[part]);
            (is_last ? values.back() : values.front()) = bad;
            inputs[part] = reference::EncodeValues(dtype, values);
            EXPECT_THAT(Launch(plan, inputs).parts[Part::kRowwiseScales], ElementsAre(255))
                << Describe(plan) << " with " << bad << " in " << NameOf(part);
          }
        }
      }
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
