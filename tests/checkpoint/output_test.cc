#include <sys/resource.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/stage.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/store/urls.h"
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

// Writes the output, and meanwhile does what another process might.
Producer WriteNewWhile(const std::function<void()>& intrude) {
  return [=](const Path& staged) {
    intrude();
    return WriteNew(staged);
  };
}

TEST_F(StagedOutputTest, ReplacesAFileOnlyByForceAndOnSuccess) {
  const Output forced = {Write("out", "old"), /*force=*/true};
  EXPECT_THAT(MessageOf(PublishFile({forced.path}, {}, WriteNew)), HasSubstr("--force"));
  EXPECT_EQ(PublishFile(forced, {}, FailAfter(WriteNew)), absl::AbortedError("failed"));
  EXPECT_EQ(Read("out"), "old");
  EXPECT_EQ(PublishFile(forced, {}, WriteNew), absl::OkStatus());
  EXPECT_EQ(Read("out"), "new");
  EXPECT_THAT(List(), ElementsAre("out"));
}

TEST_F(StagedOutputTest, SparesAFileThatAppearsOrIsFilledMeanwhile) {
  for (const Path& out : {folder_ / "absent", Write("empty", "")}) {
    const auto status = PublishFile({out}, {}, WriteNewWhile([&] { Write(out, "theirs"); }));
    EXPECT_TRUE(absl::IsAlreadyExists(status)) << status;
    EXPECT_EQ(Read(out), "theirs");
  }
  EXPECT_THAT(List(), ElementsAre("absent", "empty"));
}

TEST_F(StagedOutputTest, RefusesItsSourceUnderAnyName) {
  const Path source = Write("in", "old");
  Inputs inputs;
  ASSERT_EQ(inputs.Add(source), absl::OkStatus());
  std::filesystem::create_hard_link(source, folder_ / "hard");
  std::filesystem::create_symlink(source, folder_ / "soft");
  for (const char* name : {"in", "./in", "hard", "soft"}) {
    const Output forced = {folder_ / name, /*force=*/true};
    EXPECT_THAT(MessageOf(PublishFile(forced, inputs, WriteNew)), HasSubstr("same file"));
  }
  EXPECT_EQ(Read("in"), "old");
}

TEST_F(StagedOutputTest, ReplacesNoLinkOrFolderWithAFile) {
  std::filesystem::create_symlink(Write("blob", "old"), folder_ / "link");
  for (const Path& out : {folder_ / "link", folder_, folder_ / "absent/"}) {
    EXPECT_THAT(MessageOf(PublishFile({out, /*force=*/true}, {}, WriteNew)),
                HasSubstr("expected a file's name"));
  }
}

TEST_F(StagedOutputTest, CreatesAFolderOnlyOnSuccess) {
  EXPECT_FALSE(PublishFolder({folder_ / "out"}, {}, "config", FailAfter(WriteConfig)).ok());
  EXPECT_THAT(List(), IsEmpty());
  EXPECT_EQ(PublishFolder({folder_ / "out/"}, {}, "config", WriteConfig), absl::OkStatus());
  EXPECT_THAT(List(), ElementsAre("out"));
  EXPECT_EQ(Read("out/config"), "new");
}

TEST_F(StagedOutputTest, IsAbandonedWithNoMemoryLeft) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a sanitizer cannot run under a cap on memory";
#endif
  const Producer exhaust_memory = [](const Path& staged) -> absl::Status {
    MXQ_RETURN_IF_ERROR(WriteConfig(staged));
    SetUrlStorage(LocalStorage());  // As in Python, where a path may be a URL.
    const rlimit cap = {1, 1};
    setrlimit(RLIMIT_DATA, &cap);
    static void* volatile taken;  // Or the compiler would drop the calls.
    for (size_t bytes = 2048; bytes > 0; bytes -= 8) {
      do {
        taken = std::malloc(bytes);
      } while (taken != nullptr);
    }
    AbandonStagedOutputs();
    std::_Exit(0);
  };
  EXPECT_EXIT(PublishFolder({folder_ / "out"}, {}, "config", exhaust_memory).IgnoreError(),
              testing::ExitedWithCode(0), "");
  EXPECT_THAT(List(), IsEmpty());
}

TEST_F(StagedOutputTest, FillsAFolderOnlyIfItIsEmpty) {
  const Output output = {folder_};
  EXPECT_FALSE(PublishFolder(output, {}, "config", FailAfter(WriteConfig)).ok());
  EXPECT_THAT(List(), IsEmpty());
  EXPECT_EQ(PublishFolder(output, {}, "config", WriteConfig), absl::OkStatus());
  EXPECT_THAT(MessageOf(PublishFolder(output, {}, "config", WriteConfig)), HasSubstr("not empty"));
  EXPECT_THAT(List(), ElementsAre("config"));
}

}  // namespace
}  // namespace mxq::checkpoint
