#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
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

// In memory, the writers that find a queue take another way in.
TEST(FileTest, ManyThreadsWriteOneFileInMemory) {
  constexpr int kThreads = 8;
  constexpr int kRounds = 16;
  constexpr int kBytes = 200'003;  // So that neighbours share pages.
  const auto stage = Stage::Open("/dev/shm");
  if (!stage.ok()) GTEST_SKIP() << stage.status();
  std::string want(kThreads * kRounds * kBytes, '\0');
  for (size_t i = 0; i < want.size(); ++i) want[i] = static_cast<char>(i % 251 + 1);

  const File file = File::Create((*stage)->path() / "out", std::ssize(want)).value();
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (size_t at = thread * kBytes; at < want.size(); at += kThreads * kBytes) {
        EXPECT_TRUE(file.Write(at, std::as_bytes(std::span(want).subspan(at, kBytes))).ok());
      }
    });
  }
  threads.clear();
  EXPECT_TRUE(ReadTextFile(file.path()).value() == want);
}

}  // namespace
}  // namespace mxq::checkpoint
