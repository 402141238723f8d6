// Single launches past the limits of 32-bit offsets and of a grid's sides. They take about 9 GiB.

#include <algorithm>
#include <vector>

#include "mxq/tests/support/backend_test.h"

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
    Job job = {.plan = &plan};
    for (const Part part : plan.inputs()) {
      job.buffers.inputs[part] = memory[part].get();
      for (int64_t i = 0; i <= periods; ++i) {
        const Bytes& bytes = inputs[i / periods][part];
        job.uploads.push_back(
            {memory[part].get() + i * period.bytes(part), bytes.data(), std::ssize(bytes)});
      }
    }
    for (const Part part : plan.outputs()) job.buffers.outputs[part] = memory[part].get();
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
};

INSTANTIATE_TEST_SUITE_P(On, Large, testing::ValuesIn(Devices()),
                         testing::PrintToStringParamName());

TEST_P(Large, MoreThanTwoToThe31Values) { ExpectEveryKernel({1'048'577, 2'048}); }
TEST_P(Large, MoreThanTwoToThe31ValuesInRaggedRows) { ExpectEveryKernel({1'048'577, 2'049}); }
TEST_P(Large, MoreThan65535Bands) { ExpectEveryKernel({8'388'481, 32}); }

}  // namespace
}  // namespace mxq::test
