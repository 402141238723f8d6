// The grouped product, against doubles.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "mxq/kernels/plan/matmul_plan.h"
#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"
#include "mxq/tests/harness/plain_form.h"
#include "mxq/tests/reference/product.h"

namespace mxq::test {
namespace {

using enum Direction;
using Counts = std::vector<int64_t>;
using Doubles = std::vector<double>;

// In either form, the product of each group is [a_lines, b_lines], and sums over `depth`.
MatmulSpec Forward(const Counts& a_lines, int64_t b_lines, int64_t depth) {
  const int64_t groups = std::ssize(a_lines);
  return {
      .a = {.shape = {std::reduce(a_lines.begin(), a_lines.end()), depth}, .group_rows = a_lines},
      .b = {.shape = {groups, b_lines, depth}, .group_rows = Counts(groups, b_lines)}};
}

MatmulSpec VariableK(int64_t a_lines, int64_t b_lines, const Counts& depth) {
  const int64_t rows = std::reduce(depth.begin(), depth.end());
  return {.a = {.shape = {rows, a_lines}, .group_rows = depth, .direction = kColwise},
          .b = {.shape = {rows, b_lines}, .group_rows = depth, .direction = kColwise}};
}

MatmulSpec Mixed(const Counts& a_lines, int64_t b_lines, int64_t depth) {
  MatmulSpec spec = Forward(a_lines, b_lines, depth);
  spec.b = {.shape = {std::ssize(a_lines), depth, b_lines},
            .group_rows = Counts(a_lines.size(), depth),
            .direction = kColwise};
  return spec;
}

MatmulSpec Unquantized(MatmulSpec spec) {
  spec.a_unquantized = true;
  return spec;
}

MatmulSpec WithWeightsIn(Format format, MatmulSpec spec) {
  spec.b.format = format;
  return spec;
}

std::string DescribeOperand(const Encoding& operand) {
  return absl::StrFormat("[%s] in groups of %.80s, %s, %s, %s, %s",
                         absl::StrJoin(operand.shape, ", "), absl::StrJoin(operand.group_rows, ","),
                         NameOf(operand.format), NameOf(operand.direction), NameOf(operand.element),
                         NameOf(operand.scale_layout));
}

// Gaussian blocks whose scales vary, so that one taken from the wrong place shows. Padding is NaN,
// so that reading it shows too.
Parts Operand(const Encoding& encoding, uint64_t seed, int scale_shift = 0) {
  const Plan plan = MakePlan({.encoding = encoding});
  Parts values;
  values[Part::kValues] = Gaussian(Dtype::kBf16, plan.rows() * plan.cols(), seed);
  Parts parts = reference::Quantize(plan.spec(), values).parts;
  Random random(seed);
  auto scale = parts[reference::ScalesOf(encoding.direction)].begin();
  for (const reference::Block& block : reference::BlocksOf(encoding, encoding.direction)) {
    const int step = static_cast<int>(random() % 3) * (encoding.format == Format::kNvfp4 ? -1 : 1);
    *scale = block.count > 0 ? *scale + scale_shift + step : 255;
    ++scale;
  }
  return parts;
}

Parts OperandA(const MatmulSpec& spec, uint64_t seed) {
  if (!spec.a_unquantized) return Operand(spec.a, seed);
  Parts parts;
  parts[Part::kValues] = Gaussian(Dtype::kBf16, spec.a.shape[0] * spec.a.shape[1], seed);
  return parts;
}

// All that is past the last group is NaN.
void MoveGroupsToDevice(Encoding& encoding, Parts& parts, int64_t spare_rows) {
  encoding.device_groups = {std::ssize(encoding.group_rows)};
  parts[Part::kGroups] =
      GroupsInput(encoding.device_groups, std::exchange(encoding.group_rows, {}));
  encoding.shape[0] += spare_rows;
  const Plan plan = MakePlan(DequantizeSpec{encoding});
  for (const Part part : kAllParts) {
    if (!parts[part].empty()) parts[part].resize(plan.bytes(part), 0xFF);
  }
}

void Transpose(Encoding& encoding, Parts& parts) {
  const Plan plan = MakePlan(DequantizeSpec{encoding});
  encoding.transpose_colwise = true;
  parts[Part::kColwiseData] = TransposedCodes(parts[Part::kColwiseData], plan.rows(), plan.cols());
}

// In the Frobenius norm, over the finite values. The others must be the same.
double RelativeError(const Doubles& got, const Doubles& want) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (std::isnan(want[i]) ? std::isnan(got[i]) : got[i] == want[i] && std::isinf(want[i])) {
      continue;
    }
    errors += (got[i] - want[i]) * (got[i] - want[i]);
    squares += want[i] * want[i];
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

class Matmul : public BackendTest {
 protected:
  Doubles Multiply(const MatmulSpec& spec, const Parts& a, const Parts& b, Skew skew = {}) {
    const MatmulPlan plan = MatmulPlan::Create(spec).value();
    const absl::StatusOr<Bytes> product = GuardedRun(*device_, plan, a, b, skew);
    MXQ_EXPECT_OK(product.status());
    return reference::DecodeValues(spec.dtype, product.value_or(Bytes(plan.product_bytes(), 0xFF)));
  }

  // Transposing gives the same sums, and so do device groups with `spare_rows` rows past them.
  void ExpectCloseInEveryGuise(const MatmulSpec& plain, int64_t spare_rows = 45) {
    SCOPED_TRACE(DescribeOperand(plain.a) + " by " + DescribeOperand(plain.b));
    const Parts plain_a = OperandA(plain, 1);
    const Parts plain_b = Operand(plain.b, 2);
    Doubles want = reference::Multiply(plain.a, plain_a, plain.b, plain_b);
    for (const bool on_device : {false, true}) {
      for (const bool transposes : {false, true}) {
        if (transposes && plain.b.direction == kRowwise) continue;
        MatmulSpec spec = plain;
        Parts a = plain_a;
        Parts b = plain_b;
        if (on_device) MoveGroupsToDevice(spec.a, a, spare_rows);
        if (on_device && spec.a.direction == kColwise) MoveGroupsToDevice(spec.b, b, spare_rows);
        if (transposes && spec.a.direction == kColwise) Transpose(spec.a, a);
        if (transposes) Transpose(spec.b, b);
        const Doubles got = Multiply(spec, a, b);
        want.resize(got.size());
        EXPECT_LT(RelativeError(got, want), plain.dtype == Dtype::kF32 ? 1e-4 : 0x1p-8)
            << (on_device ? "on the device" : "on the host") << (transposes ? ", transposed" : "");
      }
    }
  }

  void ExpectClose(const MatmulSpec& spec, const Parts& a, const Parts& b, Skew skew = {}) {
    SCOPED_TRACE(DescribeOperand(spec.a) + " by " + DescribeOperand(spec.b));
    const Doubles got = Multiply(spec, a, b, skew);
    const Doubles want = reference::Multiply(spec.a, a, spec.b, b);
    ASSERT_EQ(got.size(), want.size());
    EXPECT_LT(RelativeError(got, want), 1e-4);
  }

  void ExpectClose(const MatmulSpec& spec, Skew skew = {}) {
    seed_ += 2;
    ExpectClose(spec, OperandA(spec, seed_), Operand(spec.b, seed_ + 1), skew);
  }

 private:
  uint64_t seed_ = 0;
};

INSTANTIATE_TEST_SUITE_P(On, Matmul, testing::ValuesIn(DevicesAndTargets()),
                         testing::PrintToStringParamName());

// Between them, these reach every kernel: few lines and many, with rows aligned and not.
std::vector<MatmulSpec> OneOfEachKind() {
  return {Forward({17, 0, 3}, 20, 128), Forward({70}, 12, 80),
          Forward({5, 9}, 7, 75),       VariableK(64, 16, {70, 0, 9}),
          VariableK(7, 5, {1, 75}),     Mixed({5, 0, 9}, 7, 75),
          Mixed({70}, 16, 80)};
}

TEST_P(Matmul, TakesEveryPairOfElementsAndOfLayouts) {
  for (MatmulSpec spec : OneOfEachKind()) {
    int turn = 0;  // There are more pairs of elements than of layouts.
    for (const Element a : Every<Element>()) {
      for (const Element b : Every<Element>()) {
        spec.a.element = a;
        spec.b.element = b;
        spec.a.scale_layout = Every<ScaleLayout>()[turn % 3];
        spec.b.scale_layout = Every<ScaleLayout>()[turn++ / 3 % 3];
        ExpectClose(spec);
      }
    }
  }
}

TEST_P(Matmul, IsAccurateOverTheLongestSums) {
  using enum Element;
  const std::pair<Element, Element> pairs[] = {
      {kE4M3, kE4M3}, {kE4M3, kE5M2}, {kE5M2, kE4M3}, {kE5M2, kE5M2}, {kE5M2Fnuz, kE4M3Fnuz}};
  for (MatmulSpec spec : {Forward({3}, 4, 8192), VariableK(3, 4, {8192})}) {
    for (const ScaleLayout layout : Every<ScaleLayout>()) {
      for (const auto& pair : pairs) {
        std::tie(spec.a.element, spec.b.element) = pair;
        spec.a.scale_layout = spec.b.scale_layout = layout;
        ExpectClose(spec);
      }
    }
  }
}

TEST_P(Matmul, CoversTheEdgesOfTiles) {
  for (const ScaleLayout layout : Every<ScaleLayout>()) {
    for (MatmulSpec spec :
         {Forward({17}, 16, 32), Forward({1}, 1, 1), Forward({129, 0, 1, 257}, 5, 48),
          Forward({2, 33}, 259, 33), Forward({65}, 260, 16), Forward({3, 32}, 17, 592),
          VariableK(1, 1, {1}), VariableK(132, 260, {33}), VariableK(131, 3, {0, 31, 257, 0}),
          VariableK(4, 8, {300, 64, 65})}) {
      spec.a.scale_layout = spec.b.scale_layout = layout;
      ExpectClose(spec);
    }
  }
}

// Long enough for every buffer of a kernel to be used again, and for its careful second pass too.
TEST_P(Matmul, GoesRoundItsBuffers) {
  for (const ScaleLayout layout : Every<ScaleLayout>()) {
    for (MatmulSpec spec : {Forward({3}, 4, 1664), Forward({49}, 4, 1664),
                            VariableK(16, 16, {1700}), VariableK(64, 16, {1700})}) {
      spec.a.scale_layout = spec.b.scale_layout = layout;
      ExpectClose(spec, Operand(spec.a, 1),
                  Operand(spec.b, 2, layout == ScaleLayout::kSwizzled ? 20 : 0));
    }
  }
}

TEST_P(Matmul, CoversManyTilesInBothDimensions) { ExpectClose(Forward({130, 140}, 2310, 16)); }

TEST_P(Matmul, TakesDeviceGroupsAndTransposedData) {
  std::vector<MatmulSpec> specs = OneOfEachKind();
  specs.push_back(VariableK(20, 9, {32, 0, 48, 19}));
  specs.push_back(Forward({130, 1, 0, 33}, 5, 40));
  for (int turn = 0; MatmulSpec spec : specs) {
    spec.a.scale_layout = Every<ScaleLayout>()[turn % 3];
    spec.b.scale_layout = Every<ScaleLayout>()[turn++ / 2 % 3];
    ExpectCloseInEveryGuise(spec);
  }
}

TEST_P(Matmul, TakesUnquantizedActivations) {
  for (const MatmulSpec& spec : OneOfEachKind()) {
    if (spec.a.direction == kColwise) continue;
    ExpectCloseInEveryGuise(Unquantized(spec));
    ExpectClose(Unquantized(spec), {.misalign = 1, .row_gap = 3});
  }
}

TEST_P(Matmul, TakesFp4Weights) {
  for (int turn = 0; const Format format : {Format::kMxfp4, Format::kNvfp4}) {
    for (const MatmulSpec& shapes :
         {Forward({17, 0, 3}, 20, 128), Forward({70}, 12, 80), Forward({5, 9}, 7, 75),
          Forward({129, 1}, 259, 33), Forward({3, 0, 9}, 20, 2112), Forward({49}, 4, 1664)}) {
      MatmulSpec spec = WithWeightsIn(format, shapes);
      spec.b.scale_layout = Every<ScaleLayout>()[turn++ % 5 % 3];
      ExpectCloseInEveryGuise(spec);
      ExpectCloseInEveryGuise(Unquantized(spec));
      ExpectClose(spec, {.misalign = 1, .row_gap = 3});
    }
  }
}

TEST_P(Matmul, SpreadsNanFromAnFp4ScaleAndTakesFarOnes) {
  for (const Format format : {Format::kMxfp4, Format::kNvfp4}) {
    const MatmulSpec spec = WithWeightsIn(format, Forward({17, 3}, 20, 128));
    Parts b = Operand(spec.b, 2, format == Format::kMxfp4 ? 110 : -100);
    b[Part::kRowwiseScales].back() = 255;
    ExpectClose(spec, Operand(spec.a, 1, -100), b);
  }
}

// Few tiles with long sums, which a GPU splits.
TEST_P(Matmul, GivesTheSameBitsWhereSumsAreSplit) {
  for (MatmulSpec spec :
       {Forward({3, 0, 9}, 20, 2100), Forward({60}, 7, 1280), Mixed({4, 5}, 16, 1100),
        Unquantized(Forward({5}, 9, 1300)), VariableK(6, 16, {2100, 0, 40, 1900})}) {
    for (const ScaleLayout layout : Every<ScaleLayout>()) {
      spec.a.scale_layout = spec.b.scale_layout = layout;
      ExpectCloseInEveryGuise(spec);
    }
    const Parts a = OperandA(spec, 1);
    const Parts b = Operand(spec.b, 2);
    EXPECT_EQ(Multiply(spec, a, b), Multiply(spec, a, b));
  }
}

// Each value is used so often that a GPU decodes it to memory first.
TEST_P(Matmul, CoversTheEdgesOfSheets) {
  if (GetParam().name != "gpu") GTEST_SKIP() << "only NVIDIA's kernels have sheets";
  const MatmulSpec specs[] = {Forward({1900}, 1801, 330),
                              Forward({1700, 0, 1531}, 1800, 70),
                              Unquantized(Forward({1900}, 1800, 75)),
                              Mixed({1100, 900}, 1704, 75),
                              VariableK(1100, 904, {70, 0, 1, 330}),
                              VariableK(1283, 1300, {96, 96})};
  for (int turn = 0; MatmulSpec spec : specs) {
    spec.a.scale_layout = Every<ScaleLayout>()[turn % 3];
    spec.b.scale_layout = Every<ScaleLayout>()[turn / 2 % 3];
    spec.b.element = Every<Element>()[turn % 4];
    spec.dtype = turn++ % 2 == 0 ? Dtype::kF32 : Dtype::kBf16;
    ExpectCloseInEveryGuise(spec, /*spare_rows=*/300);
  }
  for (const Format format : {Format::kMxfp4, Format::kNvfp4})
    ExpectCloseInEveryGuise(WithWeightsIn(format, Forward({1700, 0, 1531}, 1800, 75)));
}

TEST_P(Matmul, FindsEachOfManyGroups) {
  Counts rows(300);
  for (size_t group = 0; group < rows.size(); ++group) rows[group] = group % 7 % 3;
  ExpectClose(Forward(rows, 2, 16));
  ExpectClose(VariableK(4, 4, rows));
}

TEST_P(Matmul, TakesEmptyOperands) {
  for (const MatmulSpec& spec :
       {Forward({0, 0}, 3, 32), Forward({2, 3}, 0, 32), Forward({2, 3}, 4, 0), VariableK(4, 4, {0}),
        VariableK(0, 4, {3, 2}), VariableK(4, 0, {3, 2})}) {
    ExpectClose(spec);
  }
}

TEST_P(Matmul, TakesBuffersAtAnyAddress) {
  for (const MatmulSpec& spec : OneOfEachKind()) {
    for (const int misalign : {1, 2, 4}) ExpectClose(spec, {misalign});
  }
}

TEST_P(Matmul, TakesRowsWithGaps) {
  for (const MatmulSpec& spec : OneOfEachKind()) {
    for (const int row_gap : {3, 48}) ExpectClose(spec, {.row_gap = row_gap});
  }
}

TEST_P(Matmul, GivesBf16ByRoundingTheSameSums) {
  for (MatmulSpec spec : OneOfEachKind()) {
    const Parts a = Operand(spec.a, 1);
    const Parts b = Operand(spec.b, 2);
    for (const int misalign : {0, 1}) {
      spec.dtype = Dtype::kF32;
      const Bytes rounded = reference::EncodeValues(Dtype::kBf16, Multiply(spec, a, b, {misalign}));
      spec.dtype = Dtype::kBf16;
      EXPECT_EQ(Multiply(spec, a, b, {misalign}), reference::DecodeValues(Dtype::kBf16, rounded));
    }
  }
}

TEST_P(Matmul, TakesScalesFarFromOne) {
  for (const MatmulSpec& spec : OneOfEachKind()) {
    ExpectClose(spec, Operand(spec.a, 1, -100), Operand(spec.b, 2, 110));
    ExpectClose(spec, Operand(spec.a, 1, 110), Operand(spec.b, 2, -100));
  }
}

// A NaN reaches the sums that it is a term of, and no other.
TEST_P(Matmul, SpreadsNanAlongItsLineOnly) {
  for (const MatmulSpec& spec : OneOfEachKind()) {
    Parts a = Operand(spec.a, 1);
    Parts b = Operand(spec.b, 2);
    a[reference::ScalesOf(spec.a.direction)].back() = 255;
    b[reference::DataOf(spec.b.direction)].front() = 0xFF;
    const Doubles want = reference::Multiply(spec.a, a, spec.b, b);
    ASSERT_TRUE(std::isnan(want.front()) && std::isnan(want.back()));
    ExpectClose(spec, a, b);
  }
}

// Kernels may take a short cut while all is finite and scales are moderate. This crosses its edge.
TEST_P(Matmul, DecodesEveryFiniteCodeUnderScalesAroundOne) {
  for (const Element element : {Element::kE4M3, Element::kE5M2}) {
    const MatmulSpec spec = {{.shape = {1, 1}}, {.shape = {256, 1}, .element = element}};
    Parts one;
    one[Part::kRowwiseData] = {0x38};
    one[Part::kRowwiseScales] = {127};
    Parts finite;
    for (int code = 0; code < 256; ++code) {
      finite[Part::kRowwiseData].push_back(
          std::isfinite(reference::DecodeElement(element, code)) ? code : 0);
    }
    for (const uint8_t scale : {20, 127, 134, 135, 142, 143}) {
      finite[Part::kRowwiseScales].assign(256, scale);
      EXPECT_EQ(Multiply(spec, one, finite), reference::Multiply(spec.a, one, spec.b, finite))
          << NameOf(element) << " under scale " << int{scale};
    }
  }
}

// Times one, each code comes out as dequantize gives it, at both ends of the scales too.
TEST_P(Matmul, DecodesEveryCodeOfBothOperands) {
  const auto codes_times_one = [&](Element element, uint8_t scale, uint8_t one_scale, bool in_a) {
    Encoding codes = {.shape = {256, 1}, .element = element};
    Encoding one = {.shape = {1, 1}};
    Parts every;
    for (int code = 0; code < 256; ++code) every[Part::kRowwiseData].push_back(code);
    every[Part::kRowwiseScales].assign(256, scale);
    Parts unit;
    unit[Part::kRowwiseData] = {0x38};
    unit[Part::kRowwiseScales] = {one_scale};
    const Doubles got =
        in_a ? Multiply({codes, one}, every, unit) : Multiply({one, codes}, unit, every);
    const Doubles want = reference::Multiply(codes, every, one, unit);
    for (int code = 0; code < 256; ++code) {
      // A value that saturates does so at the largest bf16 or fp32.
      EXPECT_LE(RelativeError({got[code]}, {want[code]}), scale == 254 ? 0x1p-8 : 0)
          << NameOf(element) << " code " << code << " under scale " << int{scale};
    }
  };
  for (const Element element : Every<Element>()) {
    for (const bool in_a : {true, false}) {
      codes_times_one(element, 127, 127, in_a);
      codes_times_one(element, 11, 200, in_a);
      codes_times_one(element, 254, 100, in_a);
    }
  }
}

}  // namespace
}  // namespace mxq::test
