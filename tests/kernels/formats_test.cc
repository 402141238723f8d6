// The formats beside MXFP8. Random specs have them too.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"

namespace mxq::test {
namespace {

using enum Format;
using testing::ElementsAre;

MXQ_BACKEND_SUITE(Formats, DevicesAndTargets());

constexpr Format kFormats[] = {kMxfp4, kNvfp4, kFp8Channel, kFp8Block};

Parts ValuesOf(Dtype dtype, const std::vector<double>& values) {
  Parts inputs;
  inputs[Part::kValues] = reference::EncodeValues(dtype, values);
  return inputs;
}

Bytes Floats(const std::vector<double>& values) {
  return reference::EncodeValues(Dtype::kF32, values);
}

TEST_P(Formats, GiveKnownAnswers) {
  const Parts inputs = ValuesOf(Dtype::kF32, {2688, -1344, 112, 113, -0.0});
  const auto quantize = [&](Format format) {
    return Launch(MakePlan({{.shape = {5}, .format = format}, Dtype::kF32}), inputs).parts;
  };
  const Parts nvfp4 = quantize(kNvfp4);
  EXPECT_EQ(nvfp4[Part::kTensorScales], Floats({1}));
  EXPECT_THAT(nvfp4[Part::kRowwiseScales], ElementsAre(0x7E));
  EXPECT_THAT(nvfp4[Part::kRowwiseData], ElementsAre(0xD7, 0x10, 0x08));
  const Parts mxfp4 = quantize(kMxfp4);
  EXPECT_THAT(mxfp4[Part::kRowwiseScales], ElementsAre(127 + 9));
  EXPECT_THAT(mxfp4[Part::kRowwiseData], ElementsAre(0xD7, 0x00, 0x08));
  for (const Format format : {kFp8Channel, kFp8Block}) {
    const Parts fp8 = quantize(format);
    EXPECT_EQ(fp8[Part::kRowwiseScales], Floats({6}));
    EXPECT_THAT(fp8[Part::kRowwiseData], ElementsAre(0x7E, 0xF6, 0x59, 0x59, 0x80));
  }
}

TEST_P(Formats, TakeRowsOfEveryShortLength) {
  for (const Format format : kFormats) {
    for (int64_t cols = 0; cols <= 72; ++cols) {
      ExpectBothWaysConform({.encoding = {.shape = {5, cols}, .format = format},
                             .dtype = Every<Dtype>()[cols % 3],
                             .report_errors = cols % 4 == 0});
    }
  }
}

// A GPU has a kernel for each range of lengths, and rows too long to hold are read twice.
TEST_P(Formats, CoverTheEdgesOfTheirKernels) {
  const std::vector<std::vector<int64_t>> shapes = {
      {0, 64},   {5, 0},    {127, 129}, {128, 128}, {257, 256}, {130, 520},  {9, 1024},
      {3, 2880}, {4, 2049}, {3, 8192},  {2, 16392}, {2, 33001}, {1, 140'000}};
  for (int turn = 0; const Format format : kFormats) {
    for (const auto& shape : shapes) {
      for (const Dtype dtype : Every<Dtype>()) {
        ExpectBothWaysConform({.encoding = {.shape = shape, .format = format},
                               .dtype = dtype,
                               .report_errors = ++turn % 4 == 0});
      }
    }
  }
}

TEST_P(Formats, TakeEveryRuleLayoutAndSourceOfTensorScales) {
  for (const Format format : kFormats) {
    const BlockFormat& row = BlockFormatOf(format);
    for (const ScaleRule rule : Every<ScaleRule>()) {
      for (const ScaleLayout layout : Every<ScaleLayout>()) {
        for (const TensorScales source : Every<TensorScales>()) {
          const QuantizeSpec spec = {.encoding = {.shape = {150, 192},
                                                  .group_rows = {17, 0, 133},
                                                  .scale_layout = layout,
                                                  .format = format},
                                     .rule = rule,
                                     .tensor_scales = source};
          const bool is_offered = row.Takes(rule) &&
                                  (row.is_fp4() || layout == ScaleLayout::kCompact) &&
                                  (format == kNvfp4 || source == TensorScales::kFound);
          ASSERT_EQ(Plan::Create(spec).ok(), is_offered);
          if (is_offered) ExpectBothWaysConform(spec);
        }
      }
    }
  }
}

TEST_P(Formats, SearchByEachGroupsColumnWeights) {
  for (const Format format : {kMxfp4, kNvfp4}) {
    for (const Dtype dtype : Every<Dtype>()) {
      for (const int64_t cols : {1, 17, 192, 1003, 16'400}) {
        const int64_t rows = cols > 2000 ? 1 : 20;
        const Plan plan = MakePlan({.encoding = {.shape = {3 * rows, cols},
                                                 .group_rows = {rows, 0, 2 * rows},
                                                 .format = format},
                                    .dtype = dtype,
                                    .rule = ScaleRule::kSearch,
                                    .report_errors = cols == 192,
                                    .column_weights = true});
        Parts inputs = InputsFor(plan, cols);
        ExpectConforms(plan, inputs);
        inputs[Part::kValues] = Gaussian(dtype, 3 * rows * cols, cols);
        ExpectConforms(plan, inputs);
      }
    }
  }
}

TEST_P(Formats, TakeBuffersAtAnyAddressAndRowsWithGaps) {
  for (const Format format : kFormats) {
    for (const Skew skew : {Skew{1}, Skew{4}, Skew{.row_gap = 1}, Skew{.row_gap = 24}}) {
      for (const Dtype dtype : {Dtype::kBf16, Dtype::kF32})
        ExpectBothWaysConform({{.shape = {40, 256}, .format = format}, dtype}, skew);
    }
  }
}

// Each half, first as the largest of a block, and then beside a value that sets the scale.
TEST_P(Formats, RoundEveryHalf) {
  for (const Dtype dtype : {Dtype::kBf16, Dtype::kF16}) {
    std::vector<double> values;
    for (uint32_t bits = 0; bits < 1 << 16; bits += 8) {
      values.push_back(std::ldexp(reference::DecodeValue(dtype, bits), static_cast<int>(bits % 7)));
      for (uint32_t i = 0; i < 15; ++i)
        values.push_back(reference::DecodeValue(dtype, bits + i % 8));
    }
    for (const Format format : kFormats) {
      const std::vector<int64_t> groups(256, 16);
      ExpectConforms(
          MakePlan({{.shape = {4096, 32}, .group_rows = groups, .format = format}, dtype}),
          ValuesOf(dtype, values));
    }
  }
}

TEST_P(Formats, DecodeEveryFp4CodeUnderEveryScale) {
  for (const Format format : {kMxfp4, kNvfp4}) {
    const int64_t cols = BlockFormatOf(format).block.cols;
    Parts inputs;
    for (int i = 0; i < 256 * cols / 2; ++i)
      inputs[Part::kRowwiseData].push_back(i % 8 * 0x11 + 0x80);
    inputs[Part::kRowwiseScales].resize(256);
    std::iota(inputs[Part::kRowwiseScales].begin(), inputs[Part::kRowwiseScales].end(), 0);
    for (const double tensor_scale : {0.3, 0x1p-140, -0x1.8p125, double{INFINITY}}) {
      if (format == kNvfp4) inputs[Part::kTensorScales] = Floats({tensor_scale});
      for (const Dtype dtype : Every<Dtype>())
        ExpectConforms(MakePlan(DequantizeSpec{{.shape = {256, cols}, .format = format}, dtype}),
                       inputs);
    }
  }
}

TEST_P(Formats, AGivenTensorScaleOutOfRangeMakesItsGroupNan) {
  const Plan plan =
      MakePlan({.encoding = {.shape = {5, 16}, .group_rows = {1, 1, 1, 1, 1}, .format = kNvfp4},
                .tensor_scales = TensorScales::kGiven});
  Parts inputs = ValuesOf(Dtype::kBf16, std::vector<double>(80, 6));
  inputs[Part::kTensorScales] = Floats({0, -1, 1, NAN, 0x1p120});
  const Result result = Launch(plan, inputs);
  EXPECT_THAT(result.parts[Part::kRowwiseScales], ElementsAre(0x7F, 0x7F, 0x38, 0x7F, 0x7F));
  EXPECT_EQ(result.statistics.rowwise.nonfinite_blocks, 4);
}

TEST_P(Formats, Fp4FollowsEveryActivation) {
  for (int turn = 0; const Activation activation : Every<Activation>()) {
    for (const bool backward : {false, true}) {
      if (backward && activation == Activation::kNone) continue;
      for (const Format format : {kMxfp4, kNvfp4}) {
        const Plan plan = MakePlan({.encoding = {.shape = {140, turn % 2 == 0 ? 256 : 70},
                                                 .group_rows = {135, 5},
                                                 .scale_layout = Every<ScaleLayout>()[turn / 3 % 3],
                                                 .format = format},
                                    .dtype = Every<Dtype>()[turn % 3],
                                    .fusion = {activation, backward, /*dbias=*/true,
                                               /*row_weights=*/IsGated(activation)}});
        ExpectConforms(plan, InputsFor(plan, ++turn));
      }
    }
  }
}

class Search : public BackendTest {
 protected:
  // The squared error of each block of 16.
  std::vector<double> ErrorsUnder(ScaleRule rule, const Parts& inputs) const {
    const std::vector<double> values = reference::DecodeValues(Dtype::kBf16, inputs[Part::kValues]);
    const Encoding encoding = {.shape = {std::ssize(values)}, .format = kNvfp4};
    const Parts parts = Launch(MakePlan({.encoding = encoding, .rule = rule}), inputs).parts;
    const std::vector<double> decoded =
        reference::DecodeValues(Dtype::kF32, reference::Dequantize({encoding, Dtype::kF32}, parts));
    std::vector<double> errors(values.size() / 16);
    for (size_t i = 0; i < values.size(); ++i)
      errors[i / 16] += std::pow(values[i] - decoded[i], 2);
    return errors;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Search, testing::ValuesIn(Devices()),
                         testing::PrintToStringParamName());

TEST_P(Search, MakesNoBlockWorse) {
  for (const auto draw : {Gaussian, Wild}) {
    Parts inputs;
    inputs[Part::kValues] = draw(Dtype::kBf16, 1 << 16, 1);
    const std::vector<double> nearest = ErrorsUnder(ScaleRule::kNearest, inputs);
    const std::vector<double> searched = ErrorsUnder(ScaleRule::kSearch, inputs);
    for (size_t i = 0; i < nearest.size(); ++i) ASSERT_FALSE(searched[i] > nearest[i]) << i;
    EXPECT_NE(searched, nearest);
  }
}

TEST_P(Search, LosesLittleOfGaussianValues) {
  const Plan plan = MakePlan({.encoding = {.shape = {512, 1024}, .format = kNvfp4},
                              .rule = ScaleRule::kSearch,
                              .report_errors = true});
  Parts inputs;
  inputs[Part::kValues] = Gaussian(Dtype::kBf16, 512 * 1024, 1);
  EXPECT_NEAR(Launch(plan, inputs).statistics.rowwise.RelativeRmsError(), 0.0812, 0.0003);
}

}  // namespace
}  // namespace mxq::test
