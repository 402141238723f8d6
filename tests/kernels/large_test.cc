// Single launches past the limits of 32-bit offsets and of a grid's sides. They take about 9 GiB.

#include <algorithm>
#include <numeric>
#include <vector>

#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

// The input repeats with this period, which no power of two is a multiple of.
constexpr int64_t kPeriodRows = 3 * 1024;

class Large : public BackendTest {
 protected:
  // Each part of `plan` must be that of one period over and over, and then that of the remainder.
  void ExpectPeriodicResult(const Plan& plan) {
    const Plan period = plan.ForPiece({kPeriodRows}, plan.cols());
    const Plan remainder = plan.ForPiece({plan.rows() % kPeriodRows}, plan.cols());
    const int64_t periods = plan.rows() / kPeriodRows;
    const Parts inputs[] = {InputsFor(period, 1), InputsFor(remainder, 2)};
    ExpectConforms(period, inputs[0]);
    ExpectConforms(remainder, inputs[1]);
    const Result outputs[] = {Launch(period, inputs[0]), Launch(remainder, inputs[1])};

    PerPart<Memory> memory;
    for (const Part part : kAllParts) memory[part] = device_->Allocate(plan.bytes(part)).value();
    Job job = {.plan = plan};
    std::ranges::transform(job.plan->operands(), job.buffers.operands.begin(),
                           [&](const Operand& operand) { return memory[operand.part].get(); });
    for (const Part part : plan.inputs()) {
      for (int64_t i = 0; i <= periods; ++i) {
        const Bytes& bytes = inputs[i / periods][part];
        job.uploads.push_back(
            {memory[part].get() + i * period.bytes(part), bytes.data(), std::ssize(bytes)});
      }
    }
    MXQ_ASSERT_OK(device_->Run(job).status());

    for (const Part part : plan.outputs()) {
      for (int64_t i = 0; i <= periods; ++i) {
        const Bytes& want = outputs[i / periods].parts[part];
        Bytes got(want.size());
        const Copy copy = {got.data(), memory[part].get() + i * period.bytes(part),
                           std::ssize(got)};
        MXQ_ASSERT_OK(device_->Run({.downloads = {copy}}).status());
        ASSERT_TRUE(got == want) << "period " << i << " of " << Describe(plan);
      }
    }
  }

  void ExpectEveryKernel(const std::vector<int64_t>& shape) {
    const Encoding swizzled = {.shape = shape, .scale_layout = ScaleLayout::kSwizzled};
    ExpectPeriodicResult(MakePlan({{shape}}));
    ExpectPeriodicResult(MakePlan({swizzled}));
    ExpectPeriodicResult(MakePlan({{.shape = shape, .direction = Direction::kBoth}}));
    ExpectPeriodicResult(MakePlan(DequantizeSpec{{shape}}));
    ExpectPeriodicResult(MakePlan(DequantizeSpec{swizzled}));
  }

  // Each buffer of `large` ends in the bytes of `small`, so its product must too.
  void ExpectSameEnd(const MatmulSpec& large, const MatmulSpec& small) {
    const MatmulPlan plan = MatmulPlan::Create(large).value();
    const MatmulPlan end = MatmulPlan::Create(small).value();
    Job job = {.plan = plan};
    std::vector<Memory> memory;
    const auto allocate = [&](int64_t bytes) {
      return memory.emplace_back(device_->Allocate(bytes).value()).get();
    };
    const auto place = [&](int64_t bytes, const Bytes& last) {
      std::byte* first = allocate(bytes);
      job.uploads.push_back({first + bytes - last.size(), last.data(), std::ssize(last)});
      return first;
    };
    const auto draw = [&](const OperandPlan& operand, uint64_t seed) {
      Parts values;
      values[Part::kValues] = Gaussian(Dtype::kBf16, operand.data_bytes(), seed);
      return reference::Quantize({operand.encoding()}, values).parts;
    };
    const Parts a = draw(end.a(), 1);
    const Parts b = draw(end.b(), 2);
    std::byte* product = allocate(plan.product_bytes());
    job.buffers = {.operands = {place(plan.a().data_bytes(), a[plan.a().data_part()]),
                                place(plan.a().scales_bytes(), a[plan.a().scales_part()]),
                                place(plan.b().data_bytes(), b[plan.b().data_part()]),
                                place(plan.b().scales_bytes(), b[plan.b().scales_part()]), product},
                   .workspace = allocate(plan.workspace_bytes())};
    Bytes got(end.product_bytes());
    job.downloads = {{got.data(), product + plan.product_bytes() - got.size(), std::ssize(got)}};
    MXQ_ASSERT_OK(device_->Run(job).status());
    EXPECT_TRUE(got == GuardedRun(*device_, end, a, b).value());
  }
};

INSTANTIATE_TEST_SUITE_P(On, Large, testing::ValuesIn(Devices()),
                         testing::PrintToStringParamName());

TEST_P(Large, MoreThanTwoToThe31Values) { ExpectEveryKernel({1'048'577, 2'048}); }
TEST_P(Large, MoreThanTwoToThe31ValuesInRaggedRows) { ExpectEveryKernel({1'048'577, 2'049}); }
TEST_P(Large, MoreThan65535Bands) { ExpectEveryKernel({8'388'481, 32}); }

TEST_P(Large, MatmulPastTwoToThe31Bytes) {
  constexpr int64_t kRows = (1 << 20) + 100;
  for (const Element element : {Element::kE4M3, Element::kE4M3Fnuz}) {
    const auto rowwise = [&](int64_t rows, int64_t cols) {
      return Encoding{.shape = {rows, cols}, .element = element};
    };
    const auto colwise = [&](const std::vector<int64_t>& groups, int64_t cols) {
      return Encoding{
          {std::reduce(groups.begin(), groups.end()), cols}, groups, element, Direction::kColwise};
    };
    ExpectSameEnd({rowwise(kRows, 2048), rowwise(3, 2048)}, {rowwise(70, 2048), rowwise(3, 2048)});
    ExpectSameEnd({rowwise(1, 2048), rowwise(kRows, 2048)}, {rowwise(1, 2048), rowwise(70, 2048)});
    ExpectSameEnd({rowwise(kRows, 1), rowwise(2048, 1), Dtype::kBf16},
                  {rowwise(70, 1), rowwise(2048, 1), Dtype::kBf16});
    ExpectSameEnd({colwise({kRows, 70}, 16), colwise({kRows, 70}, 2048)},
                  {colwise({70}, 16), colwise({70}, 2048)});
  }
}

}  // namespace
}  // namespace mxq::test
