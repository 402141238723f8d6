#include "mxq/server/resources/intake.h"

#include <gmock/gmock.h>

#include <iterator>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

namespace mxq::server {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class IntakeTest : public testing::Test {
 protected:
  // A call that has been waiting for a message for a while.
  Intake::Account& Waiting(const std::string& connection, const std::string& name) {
    const auto refuse = [this, name](const absl::Status& /*why*/) { refused_.push_back(name); };
    Intake::Account& account = accounts_.emplace_back(intake_, connection, refuse);
    account.BeginRead();
    Bring(connection, 0);
    Bring(connection, 0);
    return account;
  }

  void Bring(const std::string& connection, int64_t mib) {
    read_bytes_[connection] += mib << 20;
    for (const std::string& name : intake_.Audit([this] { return read_bytes_; })) {
      refused_.push_back("all of " + name);
      read_bytes_.erase(name);
    }
  }

  Intake intake_{/*budget_bytes=*/300 << 20};
  std::list<Intake::Account> accounts_;
  std::unordered_map<std::string, int64_t> read_bytes_;
  std::vector<std::string> refused_;
};

TEST_F(IntakeTest, AnIdleCallIsNotBlamedForItsNeighboursMessages) {
  Waiting("a", "idle");
  Intake::Account& busy = Waiting("a", "busy");
  for (int message = 0; message < 1000; ++message) {
    Bring("a", 16);
    busy.EndRead(16 << 20);
    busy.BeginRead();
  }
  EXPECT_THAT(refused_, IsEmpty());
}

TEST_F(IntakeTest, NorForWhatCancelledCallsHadSent) {
  Waiting("a", "idle");
  for (int call = 0; call < 1000; ++call) {
    Intake::Account& cancelled = Waiting("a", "cancelled");
    Bring("a", 20);
    cancelled.WriteOff();
    accounts_.pop_back();
  }
  EXPECT_THAT(refused_, IsEmpty());
}

TEST_F(IntakeTest, TheLastToBeginGoesFirstAndTheOthersOnlyIfThatDoesNotHelp) {
  Waiting("a", "first");
  Waiting("a", "second");
  Waiting("a", "third");
  Waiting("b", "stranger");
  Bring("a", 128);
  EXPECT_THAT(refused_, IsEmpty());
  Bring("a", 1);
  EXPECT_THAT(refused_, ElementsAre("third"));
  std::prev(accounts_.end(), 2)->WriteOff();
  Bring("a", 0);
  Bring("a", 129);
  EXPECT_THAT(refused_, ElementsAre("third", "first", "second"));
}

TEST_F(IntakeTest, TheOthersAreSparedWhileTheRefusedCallHasYetToEnd) {
  Waiting("a", "idle");
  Waiting("a", "offender");
  for (const int mib : {100, 0, 100}) Bring("a", mib);  // Short of a flood.
  EXPECT_THAT(refused_, ElementsAre("offender"));
}

TEST_F(IntakeTest, AnIdleCallOutlastsOneOffenderAfterAnother) {
  Waiting("a", "idle");
  for (int offence = 0; offence < 2; ++offence) {
    Waiting("a", "offender");
    Bring("a", 200);
    accounts_.pop_back();
  }
  EXPECT_THAT(refused_, ElementsAre("offender", "offender"));
}

TEST_F(IntakeTest, OverTheBudgetTheConnectionWithTheMostPays) {
  for (int call = 0; call < 6; ++call) Waiting("a", "a");
  for (int call = 0; call < 6; ++call) Waiting("b", "b");
  Bring("a", 200);
  Bring("b", 100);
  EXPECT_THAT(refused_, IsEmpty());
  Bring("b", 1);
  EXPECT_EQ(refused_, std::vector<std::string>(6, "a"));
}

TEST_F(IntakeTest, AFloodThatNoCallTakesCostsItsConnection) {
  Waiting("a", "stranger");
  Bring("b", 0);
  Bring("b", 100);
  EXPECT_THAT(refused_, IsEmpty());
  Bring("b", 20);
  EXPECT_THAT(refused_, ElementsAre("all of b"));
}

TEST_F(IntakeTest, ButYearsOfHealthChecksDoNot) {
  Waiting("a", "stranger");
  for (int audit = 0; audit < 10'000; ++audit) Bring("b", 1);
  EXPECT_THAT(refused_, IsEmpty());
}

}  // namespace
}  // namespace mxq::server
