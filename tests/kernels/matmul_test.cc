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

std::string DescribeOperand(const Encoding& operand) {
  return absl::StrFormat("[%s] in groups of %.80s, %s, %s, %s", absl::StrJoin(operand.shape, ", "),
                         absl::StrJoin(operand.group_rows, ","), NameOf(operand.direction),
                         NameOf(operand.element), NameOf(operand.scale_layout));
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
    *scale = block.count > 0 ? *scale + scale_shift + random() % 3 : 255;
    ++scale;
  }
  return parts;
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

  void ExpectClose(const MatmulSpec& spec, const Parts& a, const Parts& b, Skew skew = {}) {
    SCOPED_TRACE(DescribeOperand(spec.a) + " by " + DescribeOperand(spec.b));
    const Doubles got = Multiply(spec, a, b, skew);
    const Doubles want = reference::Multiply(spec.a, a, spec.b, b);
    ASSERT_EQ(got.size(), want.size());
    EXPECT_LT(RelativeError(got, want), 1e-4);
  }

  void ExpectClose(const MatmulSpec& spec, Skew skew = {}) {
    seed_ += 2;
    ExpectClose(spec, Operand(spec.a, seed_), Operand(spec.b, seed_ + 1), skew);
  }

 private:
  uint64_t seed_ = 0;
};

INSTANTIATE_TEST_SUITE_P(On, Matmul, testing::ValuesIn(DevicesAndTargets()),
                         testing::PrintToStringParamName());

// Between them, these reach every kernel: few lines and many, with rows aligned and not.
std::vector<MatmulSpec> OneOfEachKind() {
  return {Forward({17, 0, 3}, 20, 128), Forward({70}, 12, 80), Forward({5, 9}, 7, 75),
          VariableK(64, 16, {70, 0, 9}), VariableK(7, 5, {1, 75})};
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
