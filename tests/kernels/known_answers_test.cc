// Blocks whose bytes were worked out from the format's definition. They hold the oracle to it too.

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"

namespace mxq::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class KnownAnswers : public BackendTest {
 protected:
  // Values and codes that are not listed are zero.
  Result QuantizeBlock(QuantizeSpec spec, std::vector<double> values) const {
    spec.encoding.shape = {32};
    values.resize(32);
    Parts inputs;
    inputs[Part::kValues] = reference::EncodeValues(spec.dtype, values);
    const Plan plan = MakePlan(spec);
    Result result = Launch(plan, inputs);
    MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, result));
    return result;
  }

  void ExpectBlock(const QuantizeSpec& spec, const std::vector<double>& values, uint8_t scale,
                   Bytes codes) const {
    codes.resize(32);
    const Result result = QuantizeBlock(spec, values);
    EXPECT_THAT(result.parts[Part::kRowwiseScales], ElementsAre(scale));
    EXPECT_EQ(result.parts[Part::kRowwiseData], codes);
  }

  Bytes Dequantize(Dtype dtype, uint8_t code, uint8_t scale,
                   Element element = Element::kE4M3) const {
    Parts inputs;
    inputs[Part::kRowwiseData] = {code};
    inputs[Part::kRowwiseScales] = {scale};
    const Plan plan = MakePlan(DequantizeSpec{{.shape = {1}, .element = element}, dtype});
    const Result result = Launch(plan, inputs);
    MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, result));
    return result.parts[Part::kValues];
  }
};

INSTANTIATE_TEST_SUITE_P(On, KnownAnswers, testing::ValuesIn(DevicesAndTargets()),
                         testing::PrintToStringParamName());

TEST_P(KnownAnswers, OneHasTheRightBias) { ExpectBlock({}, {1.0}, 119, {0x78}); }

TEST_P(KnownAnswers, TinyBlockIsNotFlushed) {
  ExpectBlock({}, {0x1p-120, 0x1p-130}, 0, {0x70, 0x20});
}

TEST_P(KnownAnswers, ZeroBlockIsZeroAndKeepsSigns) {
  ExpectBlock({}, {}, 0, {});
  ExpectBlock({}, {0.0, -0.0}, 0, {0x00, 0x80});
}

TEST_P(KnownAnswers, RceilDoesNotClipWhereFloorDoes) {
  ExpectBlock({}, {500}, 128, {0x78});
  ExpectBlock({.rule = ScaleRule::kFloor}, {500}, 127, {0x7E});
}

TEST_P(KnownAnswers, RoundsOnce) {
  ExpectBlock({.dtype = Dtype::kF32}, {448, 1.0625 + 0x1p-23, 1.0625}, 127, {0x7E, 0x39, 0x38});
}

TEST_P(KnownAnswers, MultiplierMayBeTooLargeForF16) {
  ExpectBlock({.dtype = Dtype::kF16}, {0x1p-10}, 109, {0x78});
}

TEST_P(KnownAnswers, NanOrInfAtAnyPlaceSpoilsItsBlock) {
  for (const Dtype dtype : Every<Dtype>()) {
    for (const double bad : {NAN, INFINITY, -INFINITY}) {
      for (int place = 0; place < 32; ++place) {
        std::vector<double> values(32, -1.0);
        values[place] = bad;
        const Result result = QuantizeBlock({.dtype = dtype}, values);
        EXPECT_THAT(result.parts[Part::kRowwiseScales], ElementsAre(255));
        EXPECT_THAT(result.parts[Part::kRowwiseData], Each(0x7F));
        EXPECT_EQ(result.statistics.nonfinite_blocks(), 1);
      }
    }
  }
}

TEST_P(KnownAnswers, ScaleBytesZeroAnd255) {
  EXPECT_THAT(Dequantize(Dtype::kF32, 0x38, 0), ElementsAre(0x00, 0x00, 0x40, 0x00));  // 2^-127
  EXPECT_THAT(Dequantize(Dtype::kF32, 0x38, 255), ElementsAre(0xFF, 0xFF, 0xFF, 0x7F));
  EXPECT_THAT(Dequantize(Dtype::kBf16, 0xB8, 255), ElementsAre(0xFF, 0x7F));
}

TEST_P(KnownAnswers, FiniteValuesComeBackFiniteAndInfStaysInf) {
  ExpectBlock({.dtype = Dtype::kF16}, {65504}, 135, {0x78});
  EXPECT_THAT(Dequantize(Dtype::kF16, 0x78, 135), ElementsAre(0xFF, 0x7B));
  EXPECT_THAT(Dequantize(Dtype::kF16, 0xFC, 127, Element::kE5M2), ElementsAre(0x00, 0xFC));
}

TEST_P(KnownAnswers, FnuzHasItsOwnRangeAndNoNegativeZero) {
  const QuantizeSpec e4m3 = {{.element = Element::kE4M3Fnuz}};
  ExpectBlock(e4m3, {240, -1, -0.0, -0x1p-12, -0x1p-10}, 127, {0x7F, 0xC0, 0x00, 0x00, 0x81});
  ExpectBlock(e4m3, {241}, 128, {0x77});
  ExpectBlock(e4m3, {INFINITY}, 255, Bytes(32, 0x80));
  ExpectBlock({{.element = Element::kE5M2Fnuz}}, {-57344, 0x1p-17, -0.0}, 127, {0xFF, 0x01, 0x00});
  for (const Element element : {Element::kE4M3Fnuz, Element::kE5M2Fnuz}) {
    EXPECT_THAT(Dequantize(Dtype::kBf16, 0x40, 127, element), ElementsAre(0x80, 0x3F));  // 1
    EXPECT_THAT(Dequantize(Dtype::kBf16, 0x80, 127, element), ElementsAre(0xFF, 0x7F));
  }
}

TEST_P(KnownAnswers, RoundsOnceToASubnormalCode) {
  ExpectBlock({.dtype = Dtype::kF32}, {448, 0x1.000002p-10, 0x1p-10}, 127, {0x7E, 0x01, 0x00});
}

TEST_P(KnownAnswers, ReportCountsClippedAndFlushedValues) {
  const DirectionStatistics report =
      QuantizeBlock({.rule = ScaleRule::kFloor, .report_errors = true}, {500, 0x1p-12, 3})
          .statistics.rowwise;
  EXPECT_EQ(report.clipped_values, 1);
  EXPECT_EQ(report.flushed_values, 1);
  EXPECT_EQ(report.max_abs_error, 52);
  EXPECT_FLOAT_EQ(report.sum_squared_error, 52 * 52 + 0x1p-24);
  EXPECT_FLOAT_EQ(report.sum_squares, 500 * 500 + 9 + 0x1p-24);
}

TEST_P(KnownAnswers, ReportSpansTheRangeOfF32) {
  const QuantizeSpec spec = {.dtype = Dtype::kF32, .report_errors = true};
  EXPECT_EQ(QuantizeBlock(spec, {1, 0x1p-149}).statistics.rowwise.sum_squared_error, 0x1p-298);
  // This one decodes to 2^128.
  EXPECT_EQ(QuantizeBlock(spec, {0x1.FFFFFEp127}).statistics.rowwise.max_abs_error, 0x1p104);
}

TEST_P(KnownAnswers, GaussianErrorIsAsDocumented) {
  Parts inputs;
  inputs[Part::kValues] = Gaussian(Dtype::kF32, 1 << 19, 1);
  const auto error_under = [&](ScaleRule rule) {
    const Plan plan = MakePlan({{.shape = {1 << 19}}, Dtype::kF32, rule, {}, true});
    return Launch(plan, inputs).statistics.rowwise.RelativeRmsError();
  };
  EXPECT_NEAR(error_under(ScaleRule::kRceil), 0.0265, 0.0002);
  EXPECT_NEAR(error_under(ScaleRule::kFloor), 0.0292, 0.0003);
}

}  // namespace
}  // namespace mxq::test
