// What a server's threads share, used by many at once. ThreadSanitizer makes the most of these.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "mxq/engine/devices/cpu_device.h"
#include "mxq/engine/transfer.h"
#include "mxq/server/resources/call_registry.h"
#include "mxq/server/resources/tensor_store.h"
#include "mxq/tests/faults/failing_device.h"
#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/run_parts.h"

namespace mxq::test {
namespace {

constexpr int kThreads = 8;

void OnManyThreads(int rounds, const std::function<void(Random&)>& round) {
  std::vector<std::jthread> threads(kThreads);
  for (int seed = 0; seed < kThreads; ++seed) {
    threads[seed] = std::jthread([&, seed] {
      Random random(seed);
      for (int i = 0; i < rounds && !testing::Test::HasFailure(); ++i) round(random);
    });
  }
}

// How often a race was met. It is relaxed, or it would order the threads.
class Tally {
 public:
  int Add() { return count_.fetch_add(1, std::memory_order_relaxed); }
  int count() const { return count_; }

 private:
  std::atomic<int> count_ = 0;
};

// Every `period`th job fails, or none.
Engine NewEngine(const EngineOptions& options, int period = 0) {
  const auto fails = [period, jobs = std::make_shared<Tally>()](std::string_view call) {
    return call == "finish" && period > 0 && jobs->Add() % period == 0;
  };
  return Engine::Create(std::make_shared<FailingDevice>(cpu::OpenDevice(4), fails), options)
      .value();
}

bool IsAll(std::span<const std::byte> bytes, std::byte value) {
  return std::ranges::count(bytes, value) == std::ssize(bytes);
}

std::shared_ptr<StagingPool::Reservation> AwaitStaging(const Engine& engine, int64_t bytes) {
  auto staging = engine.staging().Reserve(bytes, [] {}).value();
  while (!staging->granted()) std::this_thread::yield();
  return staging;
}

TEST(Races, PipelinesThatQueueFailAndAreDroppedLeaveOthersTheirBytes) {
  struct Case {
    Plan plan;
    Parts inputs;
    Result expected;
  };
  const std::unique_ptr<Device> lone = cpu::OpenDevice(1);
  std::vector<Case> cases;
  for (Random random(0); cases.size() < 24;) {
    const Plan plan = MakePlan(RandomSpec(random, 4, 700, 200));
    const Parts inputs = InputsFor(plan, random());
    cases.push_back({plan, inputs, GuardedRun(*lone, plan, inputs).value()});
  }

  const Engine engine = NewEngine({.staging_bytes = 1 << 20, .slab_bytes = 100'000}, 37);
  std::array<Tally, 17> endings;
  OnManyThreads(100, [&](Random& random) {
    const auto& [plan, inputs, expected] = cases[random() % cases.size()];
    const auto result = RunParts(engine, plan, inputs, [&](std::string_view /*call*/) {
      return random() % 64 == 0 ? absl::CancelledError() : absl::OkStatus();
    });
    endings[result.status().raw_code()].Add();
    if (!result.ok()) return;
    MXQ_EXPECT_OK(CompareExactly(*result, expected)) << Describe(plan);
  });

  int expected_endings = 0;
  using enum absl::StatusCode;
  for (const absl::StatusCode code : {kOk, kCancelled, kInternal}) {
    EXPECT_GT(endings[static_cast<int>(code)].count(), 0) << code;
    expected_endings += endings[static_cast<int>(code)].count();
  }
  EXPECT_EQ(expected_endings, kThreads * 100);
  EXPECT_TRUE(StagingEmpties(engine));
}

TEST(Races, ReservationsNeverOverlapThoughSomeGiveUpTheirPlace) {
  const Engine engine = NewEngine({.staging_bytes = 8192, .max_waiting_calls = kThreads / 2});
  Tally waits;
  OnManyThreads(2000, [&](Random& random) {
    const int64_t bytes = 1 + random() % 4096;
    const auto woken = std::make_shared<std::atomic<bool>>();
    const auto staging = engine.staging().Reserve(bytes, [woken] { *woken = true; });
    if (absl::IsResourceExhausted(staging.status()) || random() % 4 == 0) return;
    if (!staging.value()->granted()) {
      waits.Add();
      while (!*woken) std::this_thread::yield();
    }
    ASSERT_TRUE((*staging)->granted());
    const std::span range((*staging)->host(), bytes);
    const auto mark = static_cast<std::byte>(random());
    std::ranges::fill(range, mark);
    std::this_thread::yield();
    EXPECT_TRUE(IsAll(range, mark));
  });
  EXPECT_GT(waits.count(), 0);
  EXPECT_EQ(engine.staging().usage().taken_bytes, 0);
  EXPECT_EQ(engine.staging().usage().waiting_calls, 0);
}

TEST(Races, TransfersComeBackWholeBesideOnesThatAreDropped) {
  constexpr int64_t kMostBytes = 11 << 20;  // More windows than a transfer has slots.
  const Engine engine = NewEngine({.staging_bytes = 20 << 20});
  Device& device = *engine.device();
  const auto pool = ResidentPool::Create(device, 4 * kThreads * kMostBytes, 100).value();
  Tally drops;
  Tally round_trips;
  OnManyThreads(4, [&](Random& random) {
    const int64_t bytes = 1 + random() % kMostBytes;
    const std::shared_ptr<std::byte> memory = pool->Allocate(bytes).value();
    const uint64_t seed = random();
    for (const Transfer::Way way : {Transfer::Way::kUpload, Transfer::Way::kDownload}) {
      const auto transfer = std::make_shared<Transfer>(
          device, way, memory, bytes, AwaitStaging(engine, Transfer::StagingFor(device, bytes)),
          [] {});
      for (; !transfer->done(); std::this_thread::yield()) {
        const std::optional<Transfer::Window> window = transfer->Next().value();
        if (!window) continue;
        if (random() % 16 == 0) {
          drops.Add();
          return;
        }
        const auto mark = static_cast<std::byte>(seed + (window->offset >> 20));
        if (way == Transfer::Way::kUpload) std::ranges::fill(window->bytes, mark);
        EXPECT_TRUE(window->bytes.front() == mark && window->bytes.back() == mark);
      }
    }
    round_trips.Add();
  });
  EXPECT_GT(drops.count(), 0);
  EXPECT_GT(round_trips.count(), 0);
  EXPECT_TRUE(StagingEmpties(engine));
}

TEST(Races, ATensorKeepsItsBytesForItsUsersWhenItIsDeleted) {
  const server::DevicePool devices({NewEngine({4096}), NewEngine({4096})});
  const auto store = server::TensorStore::Create(devices, 16 << 10).value();
  std::mutex mutex;
  std::array<std::string, 8> names;
  const auto bytes_of = [](const server::ResidentTensor& tensor) {
    return std::span(tensor.memory.get(), tensor.info.size_bytes);
  };
  const auto mark_of = [](const std::string& name) { return static_cast<std::byte>(name.front()); };

  Tally deleted_in_use;
  OnManyThreads(2000, [&](Random& random) {
    std::unique_lock lock(mutex);
    const std::string name = names[random() % names.size()];
    lock.unlock();
    if (const auto used = store->Use(name); used.ok()) {
      std::this_thread::yield();
      if (!store->Use(name).ok()) deleted_in_use.Add();
      EXPECT_TRUE(IsAll(bytes_of(*used), mark_of(name)));
    }
    store->DeleteExpired();

    const auto made = store->Allocate(store->RoomiestDevice(), random() % 4096, 0);
    if (absl::IsResourceExhausted(made.status())) return;
    std::ranges::fill(bytes_of(made.value()), mark_of(made->info.name));
    const std::string tag(16, 'a' + random() % 4);
    MXQ_EXPECT_OK(store->HoldTag(tag));
    MXQ_EXPECT_OK(store->Publish(*made, tag));
    store->ReleaseTag(tag);
    lock.lock();
    const std::string replaced = std::exchange(names[random() % names.size()], made->info.name);
    lock.unlock();
    EXPECT_EQ(store->Delete(replaced).ok(), !replaced.empty());
  });

  EXPECT_GT(deleted_in_use.count(), 0);
  for (const std::string& name : names) MXQ_EXPECT_OK(store->Delete(name));
  for (const int device : {0, 1}) EXPECT_EQ(store->pool(device).usage().taken_bytes, 0);
}

TEST(Races, AdmissionHoldsItsLimitAndBalancesItsBooks) {
  constexpr int kStreams = 3;
  server::CallRegistry calls({.max_streams = kStreams});
  server::DevicePool devices({NewEngine({4096}), NewEngine({4096})});
  std::atomic<int> streams = 0;
  Tally refusals;
  OnManyThreads(2000, [&](Random& random) {
    const auto entry = calls.Enter({}, /*is_stream=*/true);
    if (absl::IsResourceExhausted(entry.status())) {
      refusals.Add();
      return std::this_thread::yield();
    }
    EXPECT_LT(streams.fetch_add(1, std::memory_order_relaxed), kStreams);
    const auto lease = devices.Assign(server::DevicePool::kLeastLoaded, random() % (1 << 20));
    EXPECT_GT(devices.calls_on(lease->device()), 0);
    EXPECT_TRUE(calls.Calls().empty());  // They are all null, but it walks them.
    std::this_thread::yield();
    streams.fetch_sub(1, std::memory_order_relaxed);
    calls.EndStream();
    calls.Leave(entry.value());
  });
  EXPECT_GT(refusals.count(), 0);
  calls.WaitUntilEmpty(std::chrono::steady_clock::time_point::max());
  EXPECT_EQ(calls.open_streams() + devices.calls_on(0) + devices.calls_on(1), 0);
}

}  // namespace
}  // namespace mxq::test
