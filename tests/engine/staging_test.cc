#include "mxq/engine/memory/staging.h"

#include <gmock/gmock.h>

#include <vector>

#include "mxq/engine/devices/cpu_device.h"

namespace mxq::test {
namespace {

using testing::ElementsAre;

class Staging : public testing::Test {
 protected:
  auto Reserve(int kib) {
    return pool_->Reserve(kib * 1024, [this, kib] { woken_.push_back(kib); });
  }

  std::shared_ptr<StagingPool> pool_ =
      StagingPool::Create(*cpu::OpenDevice(1), 10 * 1024, /*max_waiting_calls=*/2).value();
  std::vector<int> woken_;
};

TEST_F(Staging, ReusesTheLowestGapThatFits) {
  auto first = Reserve(4).value();
  const auto second = Reserve(2).value();
  std::byte* const start = first->host();
  EXPECT_EQ(second->host(), start + 4096);
  first.reset();
  EXPECT_EQ(Reserve(3).value()->host(), start);
  EXPECT_FALSE(Reserve(5).value()->granted());  // 8 KiB are free, but in two ranges.
}

TEST_F(Staging, ServesWaitingCallsInOrder) {
  auto holder = Reserve(8).value();
  const auto large = Reserve(9).value();
  const auto small = Reserve(1).value();
  EXPECT_FALSE(small->granted());
  holder.reset();
  EXPECT_THAT(woken_, ElementsAre(9, 1));
  EXPECT_TRUE(large->granted() && small->granted());
}

TEST_F(Staging, ACallThatGivesUpLetsTheNextThrough) {
  const auto holder = Reserve(8).value();
  auto large = Reserve(9).value();
  const auto small = Reserve(1).value();
  large.reset();
  EXPECT_THAT(woken_, ElementsAre(1));
}

TEST_F(Staging, RefusesWhatCannotFitAndWhatCannotWait) {
  EXPECT_EQ(Reserve(11).status().code(), absl::StatusCode::kFailedPrecondition);
  const std::array held = {Reserve(10), Reserve(1), Reserve(1)};
  EXPECT_EQ(Reserve(1).status().code(), absl::StatusCode::kResourceExhausted);
}

class ExpressLane : public Staging {
 protected:
  ExpressLane() {
    pool_ = StagingPool::Create(*cpu::OpenDevice(1), 10 * 1024, /*max_waiting_calls=*/3,
                                /*express_bytes=*/3 * 1024)
                .value();
  }

  auto Express(int kib) {
    const auto wake = [this, kib] { woken_.push_back(kib); };
    return pool_->Reserve(kib * 1024, wake, StagingPool::Lane::kExpress).value();
  }
};

TEST_F(ExpressLane, IsKeptFromOrdinaryCallsAndPassesThem) {
  const auto holder = Reserve(7).value();
  const auto ordinary = Reserve(1).value();
  auto first = Express(3);
  const auto second = Express(2);
  EXPECT_TRUE(first->granted());
  EXPECT_FALSE(second->granted());
  first.reset();
  EXPECT_THAT(woken_, ElementsAre(2));
  EXPECT_FALSE(ordinary->granted());
}

TEST_F(ExpressLane, OverflowsOnlyIntoWhatNobodyWaitsFor) {
  const auto full = Express(3);
  auto overflow = Express(2);
  EXPECT_TRUE(overflow->granted());
  const auto large = Reserve(7).value();
  const auto late = Express(1);
  EXPECT_FALSE(late->granted());
  overflow.reset();
  EXPECT_THAT(woken_, ElementsAre(7));
}

TEST_F(ExpressLane, YieldsToACallThatFitsNowhereElse) {
  const auto small = Express(1);
  EXPECT_TRUE(Reserve(9).value()->granted());
}

}  // namespace
}  // namespace mxq::test
