#include <filesystem>
#include <functional>
#include <latch>
#include <utility>

#include "gmock/gmock.h"
#include "mxq/client/checkpoint/quantize_file.h"
#include "mxq/client/checkpoint/runner.h"
#include "mxq/client/checkpoint/staged_output.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/tests/checkpoint/scratch.h"

namespace mxq::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using StagedOutputTest = ScratchTest;

absl::Status WriteNew(const Path& staged) { return WriteTextFile(staged, "new"); }
absl::Status WriteConfig(const Path& staged) { return WriteNew(staged / "config"); }

Producer FailAfter(const Producer& produce) {
  return [=](const Path& staged) {
    MXQ_RETURN_IF_ERROR(produce(staged));
    return absl::AbortedError("failed");
  };
}

TEST_F(StagedOutputTest, ReplacesAFileOnlyOnSuccess) {
  const Path out = Write("out", "old");
  EXPECT_EQ(PublishFile(out, {}, FailAfter(WriteNew)), absl::AbortedError("failed"));
  EXPECT_EQ(Read("out"), "old");
  EXPECT_EQ(PublishFile(out, {}, WriteNew), absl::OkStatus());
  EXPECT_EQ(Read("out"), "new");
  EXPECT_THAT(List(), ElementsAre("out"));
}

TEST_F(StagedOutputTest, RefusesItsSourceUnderAnyName) {
  const Path sources[] = {Write("in", "old")};
  std::filesystem::create_hard_link(sources[0], folder_ / "hard");
  std::filesystem::create_symlink(sources[0], folder_ / "soft");
  for (const char* name : {"in", "./in", "hard", "soft"}) {
    EXPECT_THAT(MessageOf(PublishFile(folder_ / name, sources, WriteNew)), HasSubstr("same file"));
  }
  EXPECT_EQ(Read("in"), "old");
}

TEST_F(StagedOutputTest, ReplacesNoLinkOrFolderWithAFile) {
  std::filesystem::create_symlink(Write("blob", "old"), folder_ / "link");
  for (const Path& out : {folder_ / "link", folder_, folder_ / "absent/"}) {
    EXPECT_THAT(MessageOf(PublishFile(out, {}, WriteNew)), HasSubstr("expected a file's name"));
  }
}

TEST_F(StagedOutputTest, CreatesAFolderOnlyOnSuccess) {
  EXPECT_FALSE(PublishFolder(folder_ / "out", "config", FailAfter(WriteConfig)).ok());
  EXPECT_THAT(List(), IsEmpty());
  EXPECT_EQ(PublishFolder(folder_ / "out/", "config", WriteConfig), absl::OkStatus());
  EXPECT_THAT(List(), ElementsAre("out"));
  EXPECT_EQ(Read("out/config"), "new");
}

TEST_F(StagedOutputTest, FillsAFolderOnlyIfItIsEmpty) {
  EXPECT_FALSE(PublishFolder(folder_, "config", FailAfter(WriteConfig)).ok());
  EXPECT_THAT(List(), IsEmpty());
  EXPECT_EQ(PublishFolder(folder_, "config", WriteConfig), absl::OkStatus());
  EXPECT_THAT(MessageOf(PublishFolder(folder_, "config", WriteConfig)), HasSubstr("not empty"));
  EXPECT_THAT(List(), ElementsAre("config"));
}

class ScriptedClient : public Client {
 public:
  using Script = std::function<absl::Status(const Plan&, const Source&)>;
  explicit ScriptedClient(Script script) : script_(std::move(script)) {}

  absl::StatusOr<ServerInfo> GetInfo() override { return ServerInfo(); }
  absl::StatusOr<Statistics> Run(const Plan& plan, const Source& source, const Sink&) override {
    MXQ_RETURN_IF_ERROR(script_(plan, source));
    return Statistics();
  }

 private:
  Script script_;
};

using RunnerTest = ScratchTest;

// Hangs unless the two tensors run at once, and the failure of one stops the other.
TEST_F(RunnerTest, ReportsTheFirstErrorAndStopsTheRest) {
  const Path input = folder_ / "in";
  ASSERT_TRUE(CreateSafetensors(
                  input, {{"bad", StoredType::kF32, {1}}, {"long", StoredType::kF32, {2}}}, {})
                  .ok());
  std::latch both_running(2);
  ScriptedClient client([&](const Plan& plan, const Source& source) {
    both_running.arrive_and_wait();
    if (plan.cols() == 1) return absl::UnavailableError("gone");
    std::byte buffer[4];
    while (true) MXQ_RETURN_IF_ERROR(source(Part::kValues, 0, buffer));
  });
  FileJob job = PlanQuantize(input, {}).value();
  Progress progress = 0;
  EXPECT_EQ(RunJob(job, client, folder_ / "out", progress),
            absl::UnavailableError("tensor \"bad\": gone"));
}

}  // namespace
}  // namespace mxq::checkpoint
