#include "mxq/checkpoint/tasks/runner.h"

#include <array>
#include <functional>
#include <latch>
#include <thread>
#include <utility>

#include "gmock/gmock.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/compression.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/quantized/quantize_file.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/work.h"
#include "mxq/tests/checkpoint/scratch.h"

namespace mxq::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ScriptedClient : public Client {
 public:
  using Script = std::function<absl::StatusOr<Statistics>(const Plan&, const Source&, const Sink&)>;
  explicit ScriptedClient(Script script) : script_(std::move(script)) {}

  absl::StatusOr<ServerInfo> GetInfo() override { return ServerInfo(); }

 private:
  absl::StatusOr<Statistics> Execute(const Work& work) override {
    return script_(work.plan, work.source, work.sink);
  }

  absl::Status Multiply(const MatmulWork& /*work*/) override {
    return absl::UnimplementedError("these tests multiply nothing");
  }

  Script script_;
};

class RunnerTest : public ScratchTest {
 protected:
  // Of bf16 values that are all finite, and repeat only after a while.
  Path Save(const Path& name, const std::vector<TensorHeader>& headers) const {
    std::vector<StoredTensor> tensors(headers.size());
    std::vector<StoredTensor*> pointers;
    pointers.reserve(headers.size());
    for (size_t i = 0; i < headers.size(); ++i) pointers.push_back(&(tensors[i] = {headers[i]}));
    EXPECT_TRUE(CreateSafetensors(folder_ / name, pointers, {}).ok());
    for (const StoredTensor& tensor : tensors) {
      std::vector<uint16_t> values(tensor.bytes / 2);
      for (size_t i = 0; i < values.size(); ++i) values[i] = 0xBC00 + i % 1021;
      EXPECT_TRUE(tensor.Write(0, std::as_bytes(std::span(values))).ok());
    }
    return folder_ / name;
  }

  absl::Status Quantize(const Path& input, const Path& name, Client& client) {
    FilePlan plan = PlanQuantize(input, {}).value();
    return RunJobs(std::array{WritingJob(plan, folder_ / name)}, client, progress_);
  }

  absl::Status Convert(Client& client) {
    Conversion conversion = PlanConversion(folder_, folder_ / "out", {}).value();
    return RunConversion(conversion, client, progress_).status();
  }

  const std::unique_ptr<Client> engine_ = NewEmbeddedClient({.device = "cpu"}).value();
  Progress progress_;
};

// Hangs unless the two tensors run at once, and the failure of one stops the other.
TEST_F(RunnerTest, ReportsTheFirstErrorAndStopsTheRest) {
  const Path input = Save("in", {{"bad", StoredType::kF32, {1}}, {"long", StoredType::kF32, {2}}});
  std::latch both_running(2);
  ScriptedClient client([&](const Plan& plan, const Source& source, const Sink&) {
    both_running.arrive_and_wait();
    if (plan.cols() == 1) return absl::UnavailableError("gone");
    std::byte buffer[4];
    while (true) MXQ_RETURN_IF_ERROR(source(Part::kValues, 0, buffer));
  });
  EXPECT_EQ(Quantize(input, "out", client), absl::UnavailableError("tensor \"bad\": gone"));
}

TEST_F(RunnerTest, TakesRangesOfAnySizeInAnyOrderAndCountsEachOnce) {
  const Path input = Save("in", {{"x", StoredType::kBf16, {64, 1000}}});
  ASSERT_EQ(Quantize(input, "want", *engine_), absl::OkStatus());
  const int64_t before = progress_.done;
  ScriptedClient client([&](const Plan& plan, const Source& source, const Sink& sink) {
    std::vector<std::byte> values(plan.input_bytes());
    for (int retry = 0; retry < 2; ++retry) {
      EXPECT_TRUE(source(Part::kValues, 0, std::span(values).first(1001)).ok());
      EXPECT_NEAR(progress_.done - before, 1001, 1);
    }
    EXPECT_TRUE(source(Part::kValues, 1001, std::span(values).subspan(1001)).ok());
    const QuantizedTensor result = engine_->Quantize(plan.spec(), values).value();
    for (const Part part : plan.outputs()) {
      const std::span bytes = result.parts[part];
      EXPECT_TRUE(sink(part, 0, std::span(values).first(bytes.size())).ok());  // A lost attempt.
      const std::jthread end([&] { EXPECT_TRUE(sink(part, 77, bytes.subspan(77)).ok()); });
      EXPECT_TRUE(sink(part, 0, bytes.first(77)).ok());
    }
    return result.statistics;
  });
  ASSERT_EQ(Quantize(input, "got", client), absl::OkStatus());
  EXPECT_TRUE(Read("got") == Read("want"));
  EXPECT_EQ(progress_.done, progress_.total);
}

TEST_F(RunnerTest, SendsFusedExpertsAsGroups) {
  Write("config.json", R"({"model_type": "llama4", "hidden_size": 64, "intermediate_size": 96})");
  Save("model.safetensors",
       {{"layers.0.feed_forward.experts.gate_up_proj", StoredType::kBf16, {2, 64, 192}}});
  std::vector<std::vector<int64_t>> calls;
  ScriptedClient client([&](const Plan& plan, const Source& source, const Sink& sink) {
    calls.push_back(plan.encoding().group_rows);
    return engine_->Run(plan, source, sink);
  });
  ASSERT_EQ(Convert(client), absl::OkStatus());
  EXPECT_THAT(calls, ElementsAre(ElementsAre(96, 96, 96, 96)));
}

TEST_F(RunnerTest, PublishesNoShardWhoseSourceChangedMeanwhile) {
  Write("config.json", R"({"model_type": "llama"})");
  const Path shard =
      Save("model.safetensors", {{"layers.0.mlp.up_proj.weight", StoredType::kBf16, {8, 32}}});
  ScriptedClient client([&](const Plan& plan, const Source& source, const Sink& sink) {
    std::filesystem::last_write_time(shard, {});
    return engine_->Run(plan, source, sink);
  });
  EXPECT_THAT(MessageOf(Convert(client)), HasSubstr("changed while it was read"));
  EXPECT_THAT(List(), ElementsAre("config.json", "model.safetensors"));
}

// Hangs if the second chunk waits for the place of a first that never comes.
TEST_F(RunnerTest, AFailedChunkReleasesTheFramesAfterIt) {
  const Path input = Save("in", {{"x", StoredType::kBf16, {kChunkBytes / 2 + 32}}});
  std::latch second_done(1);
  ScriptedClient client([&](const Plan& plan, const Source&, const Sink&) {
    if (plan.cols() == 32) {
      second_done.count_down();
      return absl::StatusOr<Statistics>(Statistics());
    }
    second_done.wait();
    return absl::StatusOr<Statistics>(absl::UnavailableError("gone"));
  });
  Compression compression =
      PlanCompression(input, folder_ / "out", {.lossy = Patterns::Create("--lossy", {"."}).value()})
          .value();
  EXPECT_THAT(MessageOf(RunCompression(compression, {folder_ / "out"}, client, progress_).status()),
              HasSubstr("gone"));
  EXPECT_THAT(List(), ElementsAre("in"));
}

}  // namespace
}  // namespace mxq::checkpoint
