// However a tensor is cut into messages and slabs, the result is that of one launch.

#include "mxq/engine/pipeline.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "mxq/base/status.h"
#include "mxq/engine/run.h"
#include "mxq/engine/stream_feeder.h"
#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

using testing::HasSubstr;
using Span = std::span<const std::byte>;

MXQ_BACKEND_SUITE(Cutting, Devices());

using Message = PerPart<Span>;

Span SpanOf(const Bytes& bytes) { return std::as_bytes(std::span(bytes)); }

Source SourceOf(const Parts& inputs) {
  return [&inputs](Part part, int64_t offset, std::span<std::byte> into) {
    std::ranges::copy(SpanOf(inputs[part]).subspan(offset, into.size()), into.begin());
    return absl::OkStatus();
  };
}

Sink SinkTo(Parts& outputs) {
  return [&outputs](Part part, int64_t offset, Span bytes) {
    EXPECT_EQ(offset, outputs[part].size());
    const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
    outputs[part].insert(outputs[part].end(), first, first + bytes.size());
    return absl::OkStatus();
  };
}

Engine EngineOn(std::shared_ptr<Device> device, int64_t slab_bytes,
                int64_t staging_bytes = 8 << 20) {
  return Engine::Create(std::move(device),
                        {.staging_bytes = staging_bytes, .slab_bytes = slab_bytes})
      .value();
}

Plan RandomPlan(Random& random) {
  QuantizeSpec spec = (random() % 8 == 0 ? RandomWholeSpec : RandomSpec)(random, 5, 900, 300);
  if (random() % 3 > 0) return MakePlan(spec);
  if (spec.encoding.direction == Direction::kBoth) spec.encoding.direction = Direction::kColwise;
  return MakePlan(DequantizeSpec{spec.encoding, spec.dtype});
}

// Scales and row weights are sent only as early as the rules demand, give or take a random lead.
std::vector<Message> CutAnywhere(const Plan& plan, const Parts& inputs, Random& random) {
  const Part first = plan.inputs().front();
  SlabCutter finest(plan, 1);
  PerPart<Extent> covered;
  PerPart<int64_t> sent;
  std::vector<Message> messages;
  while (messages.empty() || sent[first] < plan.bytes(first)) {
    const int64_t step = random() % (random() % 4 == 0 ? 100'000 : 999);
    const int64_t end = std::min(plan.bytes(first), sent[first] + step);
    while (covered[first].end() < end) covered = finest.Next().extents;
    Message& message = messages.emplace_back();
    for (const Part part : plan.inputs()) {
      int64_t until = covered[part].end() + static_cast<int64_t>(random() % 3);
      if (IsMatrix(part) && end > 0) until = end * (plan.bytes(part) / plan.bytes(first));
      if (IsMatrix(part) && end == 0) until = 0;
      if (part == Part::kTensorScales) until = plan.bytes(part);
      until = end == plan.bytes(first) ? plan.bytes(part)
                                       : std::clamp(until, sent[part], plan.bytes(part));
      message[part] = SpanOf(inputs[part]).subspan(sent[part], until - sent[part]);
      sent[part] = until;
    }
  }
  return messages;
}

// As the server drives a pipeline, but keeping outputs for a while before it reads them.
absl::StatusOr<Result> Stream(const Engine& engine, const Plan& plan,
                              std::span<const Message> messages, int64_t scratch_bytes) {
  const Pipeline::Layout layout = Pipeline::LayOut(engine, plan, scratch_bytes);
  MXQ_ASSIGN_OR_RETURN(const auto staging, engine.staging().Reserve(layout.bytes(), [] {}));
  while (!staging->granted()) std::this_thread::yield();
  const auto pipeline = std::make_shared<Pipeline>(engine, plan, layout, staging, [] {});
  StreamFeeder feeder(*pipeline);
  Result result;
  std::deque<Pipeline::Output> held;
  for (int turn = 1; !messages.empty() || !pipeline->done() || !held.empty(); ++turn) {
    if (feeder.hungry() && !messages.empty()) {
      PerPart<Rope> ropes;
      for (const Part part : plan.inputs()) ropes[part] = Rope(messages.front()[part]);
      MXQ_RETURN_IF_ERROR(feeder.Accept(std::move(ropes)));
      messages = messages.subspan(1);
    } else {
      std::this_thread::yield();
    }
    MXQ_RETURN_IF_ERROR(feeder.Feed());
    if (messages.empty()) MXQ_RETURN_IF_ERROR(feeder.Close());
    MXQ_ASSIGN_OR_RETURN(std::optional<Pipeline::Output> output, pipeline->TakeOutput());
    if (output) held.push_back(*std::move(output));
    for (; turn % 64 == 0 && !held.empty(); held.pop_front()) {
      for (const Chunk& chunk : held.front().chunks) {
        MXQ_RETURN_IF_ERROR(SinkTo(result.parts)(chunk.part, chunk.offset, chunk.bytes));
      }
    }
  }
  result.statistics = pipeline->statistics();
  return result;
}

TEST_P(Cutting, SlabsDoNotChangeTheResult) {
  Random random(11);
  for (int seed = 0; seed < 250 && !HasFailure(); ++seed) {
    const Plan plan = RandomPlan(random);
    const Parts inputs = InputsFor(plan, seed);
    const int64_t slab_bytes = 500 << random() % 13;
    SCOPED_TRACE(Describe(plan) + ", slabs of " + std::to_string(slab_bytes));
    const Engine engine = EngineOn(device_, slab_bytes);
    const Result whole = Launch(plan, inputs);

    Result pulled;
    const auto statistics = RunToEnd(engine, plan, SourceOf(inputs), SinkTo(pulled.parts));
    MXQ_ASSERT_OK(statistics.status());
    pulled.statistics = *statistics;
    MXQ_EXPECT_OK(CompareExactly(pulled, whole));

    const auto streamed =
        Stream(engine, plan, CutAnywhere(plan, inputs, random), StreamFeeder::ScratchBytes(plan));
    MXQ_ASSERT_OK(streamed.status());
    MXQ_EXPECT_OK(CompareExactly(*streamed, whole));
  }
}

TEST(SlabCutter, KeepsEverySlabWithinItsBound) {
  Random random(12);
  for (int i = 0; i < 5000; ++i) {
    const Plan plan = RandomPlan(random);
    SlabCutter cutter(plan, 100 + random() % (400 << random() % 14));
    while (!cutter.done()) {
      const Slab slab = cutter.Next();
      ASSERT_LE(slab.plan.input_bytes() + slab.plan.output_bytes() + slab.plan.workspace_bytes(),
                cutter.max_slab_bytes())
          << Describe(plan);
      ASSERT_TRUE(cutter.needs_several_slabs() || slab.piece == Piece::kWholeGroups)
          << Describe(plan);
    }
  }
}

TEST_P(Cutting, ScalesWaitInARingThatWraps) {
  const Plan plan = MakePlan(DequantizeSpec{{{1'000'001}}});
  const Parts inputs = InputsFor(plan, 1);
  Random random(1);
  const auto streamed =
      Stream(EngineOn(device_, 20'000), plan, CutAnywhere(plan, inputs, random), 1024);
  MXQ_ASSERT_OK(streamed.status());
  MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, *streamed));
}

TEST_P(Cutting, InputsOutOfStepAreRefusedRatherThanAwaited) {
  const Engine engine = EngineOn(device_, 20'000);
  const Plan plan = MakePlan(DequantizeSpec{{{1'000'000}}});
  const Parts inputs = InputsFor(plan, 1);
  Message data;
  Message scales;
  data[Part::kRowwiseData] = SpanOf(inputs[Part::kRowwiseData]);
  scales[Part::kRowwiseScales] = SpanOf(inputs[Part::kRowwiseScales]);
  const auto refusal = [&](const std::vector<Message>& messages, int64_t ring_bytes) {
    return std::string(Stream(engine, plan, messages, ring_bytes).status().message());
  };
  EXPECT_THAT(refusal({data, scales}, 1 << 20), HasSubstr("no later than their data"));
  EXPECT_THAT(refusal({scales, data}, 1024), HasSubstr("more than 1024 bytes ahead"));
  EXPECT_EQ(refusal({scales, data}, 1 << 20), "");
}

TEST_P(Cutting, AFailedSourceOrSinkEndsTheCallAndFreesItsStaging) {
  const Plan plan = MakePlan({{{1000, 1000}}});
  const Parts inputs = InputsFor(plan, 1);
  const EngineOptions options = {.slab_bytes = 100'000};
  // With room for one call only, a leak would leave the next waiting.
  const Engine engine =
      EngineOn(device_, options.slab_bytes, Pipeline::LeastStaging(plan, options));
  const auto fail_late = [](Part, int64_t offset, auto) {
    return offset > 500'000 ? absl::DataLossError("torn") : absl::OkStatus();
  };
  Result discarded;
  EXPECT_EQ(RunToEnd(engine, plan, fail_late, SinkTo(discarded.parts)).status().message(), "torn");
  EXPECT_EQ(RunToEnd(engine, plan, SourceOf(inputs), fail_late).status().message(), "torn");
  Result result;
  result.statistics = RunToEnd(engine, plan, SourceOf(inputs), SinkTo(result.parts)).value();
  MXQ_EXPECT_OK(CompareWithOracle(plan, inputs, result));
}

}  // namespace
}  // namespace mxq::test
