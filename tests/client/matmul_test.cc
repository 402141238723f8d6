// Matmul through both clients: whatever way it travels or is cut, it gives what one job does.

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/remote.h"
#include "mxq/engine/memory/staged_job.h"
#include "mxq/engine/run_matmul.h"
#include "mxq/kernels/plan/operand.h"
#include "mxq/server/server.h"
#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using ByteVector = std::vector<std::byte>;

constexpr int64_t kStoreBytes = 32 << 20;

// Operands of 0, 1, -1 and 2 in e4m3, under scales of 1 and 2, so that sums are exact in any order.
struct Problem {
  explicit Problem(const MatmulSpec& spec) : plan(MatmulPlan::Create(spec).value()) {
    Random random(1);
    for (const MatmulInput input : kMatmulInputs) {
      const bool is_data = IsData(OperandOf(plan, input).part);
      const auto choices =
          is_data ? std::array{0x00, 0x38, 0xB8, 0x40} : std::array{127, 128, 127, 128};
      inputs[input].resize(OperandOf(plan, input).bytes());
      for (std::byte& byte : inputs[input]) byte = static_cast<std::byte>(choices[random() % 4]);
    }
  }

  MatmulBytes bytes() const {
    return {inputs.a_data, inputs.a_scales, inputs.b_data, inputs.b_scales};
  }

  absl::Status Read(MatmulInput input, int64_t offset, std::span<std::byte> into) const {
    CopyBytes(bytes()[input].subspan(offset, into.size()), into.data());
    return absl::OkStatus();
  }

  MatmulPlan plan;
  PerMatmulInput<ByteVector> inputs;
};

// Its inputs and its product are each too large for a message.
MatmulSpec Resident() { return {{{4200, 2048}}, {{200, 2048}}}; }

absl::Status Ignore(int64_t /*offset*/, std::span<const std::byte> /*bytes*/) {
  return absl::OkStatus();
}

absl::Status ZeroOperands(MatmulInput /*input*/, int64_t /*offset*/, std::span<std::byte> into) {
  std::ranges::fill(into, std::byte{0});
  return absl::OkStatus();
}

class Multiplying : public BackendTest {
 protected:
  std::unique_ptr<server::Server> Serve(int64_t store_bytes = kStoreBytes,
                                        const std::string& address = "127.0.0.1:0") const {
    const Engine engine = Engine::Create(device_, {.staging_bytes = 64 << 20}).value();
    return server::Server::Start({engine}, {.listen = {address},
                                            .metrics_listen = "127.0.0.1:0",
                                            .resident_bytes = store_bytes})
        .value();
  }

  static std::unique_ptr<RemoteClient> Connect(const server::Server& server) {
    return NewRemoteClient({.servers = server.addresses(), .retry_time = {}}).value();
  }

  static std::unique_ptr<Client> Embedded() {
    return NewEmbeddedClient({.device = GetParam().device}).value();
  }

  ByteVector OneJob(const Problem& problem) const {
    const int64_t bytes = StagedJob::BytesFor(problem.plan) + kPoolAlignment;
    const auto staging =
        StagingPool::Create(*device_, bytes, 0).value()->Reserve(bytes, {}).value();
    const StagedJob staged(problem.plan, *staging);
    for (const MatmulInput input : kMatmulInputs) {
      MXQ_EXPECT_OK(problem.Read(input, 0, staged.bytes(static_cast<size_t>(input))));
    }
    MXQ_EXPECT_OK(device_->Run(staged.MakeJob()).status());
    const std::span product = staged.bytes(kMatmulInputs.size());
    return {product.begin(), product.end()};
  }

  // `on_read` is told of each range that the client reads.
  void ExpectRightProduct(
      Client& client, const Problem& problem,
      const std::function<void(MatmulInput)>& on_read = [](auto) {}) const {
    ByteVector product(problem.plan.product_bytes(), std::byte{0xFF});
    MXQ_ASSERT_OK(client.Run(
        problem.plan,
        [&](MatmulInput input, int64_t offset, std::span<std::byte> into) {
          on_read(input);
          return problem.Read(input, offset, into);
        },
        [&](int64_t offset, std::span<const std::byte> bytes) {
          CopyBytes(bytes, &product[offset]);
          return absl::OkStatus();
        }));
    EXPECT_TRUE(product == OneJob(problem));
  }

  // Only an empty store can take a tensor of its whole size. A cancelled call may still be ending,
  // but the wait is too short for a leaked tensor to expire.
  static void ExpectEmptyStore(RemoteClient& client) {
    const TensorClient tensors = client.OpenTensors().value();
    const ByteVector whole(kStoreBytes);
    absl::StatusOr<TensorInfo> tensor = tensors.Write(whole);
    for (int tries = 0; !tensor.ok() && tries < 40; ++tries) {
      std::this_thread::sleep_for(100ms);
      tensor = tensors.Write(whole);
    }
    MXQ_ASSERT_OK(tensor.status());
    MXQ_EXPECT_OK(tensors.Delete(tensor->name));
  }
};

INSTANTIATE_TEST_SUITE_P(On, Multiplying, testing::ValuesIn(Devices()),
                         testing::PrintToStringParamName());

TEST_P(Multiplying, InputsAndProductsOfEitherSizeGoTheirOwnWays) {
  const auto server = Serve();
  const auto remote = Connect(*server);
  const auto embedded = Embedded();
  const std::vector<int64_t> most_groups(kMaxGroups, 1);
  for (const MatmulSpec& spec :
       {MatmulSpec{{{17, 32}}, {{16, 32}}, Dtype::kBf16}, MatmulSpec{{{1000, 32}}, {{1001, 32}}},
        MatmulSpec{{{4200, 2048}}, {{3, 2048}}}, Resident(), MatmulSpec{{{0, 32}}, {{0, 32}}},
        MatmulSpec{{{kMaxGroups, 32}, most_groups}, {{kMaxGroups, 32}, most_groups}}}) {
    const Problem problem(spec);
    const ByteVector expected = OneJob(problem);
    EXPECT_TRUE(remote->Matmul(spec, problem.bytes()).value() == expected);
    EXPECT_TRUE(embedded->Matmul(spec, problem.bytes()).value() == expected);
  }
  ExpectEmptyStore(*remote);
}

TEST_P(Multiplying, PiecesMakeTheSameProductInEveryLayout) {
  const auto server = Serve(/*store_bytes=*/0);
  const auto client = Connect(*server);
  const std::vector<int64_t> groups = {0, 2900, 17, 0, 300, 1};
  for (const ScaleLayout layout :
       {ScaleLayout::kCompact, ScaleLayout::kSwizzled, ScaleLayout::kGfx950}) {
    constexpr Element kE4M3 = Element::kE4M3;
    ExpectRightProduct(
        *client,
        Problem(
            {{{3218, 70}, groups, kE4M3, Direction::kRowwise, layout},
             {{6, 400, 70}, std::vector<int64_t>(6, 400), kE4M3, Direction::kRowwise, layout}}));
    ExpectRightProduct(*client,
                       Problem({{{3218, 300}, groups, kE4M3, Direction::kColwise, layout},
                                {{3218, 450}, groups, kE4M3, Direction::kColwise, layout}}));
  }
}

TEST_P(Multiplying, APieceTooLargeForTheEnginesStagingBringsItsOwn) {
  const Engine engine = Engine::Create(device_, {.staging_bytes = 1 << 20}).value();
  const Problem problem({{{33'000, 32}}, {{1100, 32}}});  // Two pieces.
  ByteVector product;
  const auto append = [&](int64_t offset, std::span<const std::byte> bytes) {
    EXPECT_EQ(offset, product.size());
    product.insert(product.end(), bytes.begin(), bytes.end());
    return absl::OkStatus();
  };
  MXQ_ASSERT_OK(RunMatmul(engine, problem.plan, std::bind_front(&Problem::Read, &problem), append,
                          absl::OkStatus));
  EXPECT_TRUE(product == OneJob(problem));
}

TEST_P(Multiplying, ThreadsShareAStoreThatCannotHoldThemAll) {
  const auto server = Serve();
  const auto client = NewRemoteClient({.servers = server->addresses()}).value();
  const Problem problem(Resident());
  std::vector<std::jthread> threads(4);
  ASSERT_GT(std::ssize(threads) * (problem.plan.input_bytes() + problem.plan.product_bytes()),
            kStoreBytes);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { ExpectRightProduct(*client, problem); });
  }
  threads.clear();
  ExpectEmptyStore(*client);
}

TEST_P(Multiplying, AnErrorOrAStopEndsTheCallAndLeavesNoTensor) {
  const auto server = Serve();
  const auto remote = Connect(*server);
  const auto embedded = Embedded();
  const MatmulPlan plan = MatmulPlan::Create(Resident()).value();
  const absl::Status torn = absl::NotFoundError("torn");
  for (Client* client : {static_cast<Client*>(remote.get()), embedded.get()}) {
    const auto fail_last = [&](MatmulInput input, int64_t at, std::span<std::byte> into) {
      return input == MatmulInput::kBScales ? torn : ZeroOperands(input, at, into);
    };
    EXPECT_EQ(client->Run(plan, fail_last, Ignore), torn);
    EXPECT_EQ(client->Run(plan, ZeroOperands, [&](auto...) { return absl::Status(torn); }), torn);

    std::stop_source stop;
    const auto stop_midway = [&](MatmulInput input, int64_t at, std::span<std::byte> into) {
      if (input == MatmulInput::kBData) stop.request_stop();
      return ZeroOperands(input, at, into);
    };
    EXPECT_EQ(client->Run(plan, stop_midway, Ignore, {.stop = stop.get_token()}).code(),
              absl::StatusCode::kCancelled);
  }
  ExpectEmptyStore(*remote);
}

TEST_P(Multiplying, ADeadlineEndsACallOfManyPieces) {
  const auto server = Serve();
  const auto remote = Connect(*server);
  const auto embedded = Embedded();
  const MatmulPlan plan = MatmulPlan::Create({{{1 << 30, 1024}}, {{1024, 1024}}}).value();
  for (Client* client : {static_cast<Client*>(remote.get()), embedded.get()}) {
    EXPECT_EQ(client->Run(plan, ZeroOperands, Ignore, {CallOptions::Clock::now() + 200ms}).code(),
              absl::StatusCode::kDeadlineExceeded);
  }
}

TEST_P(Multiplying, WorkOutlastsARestartThatLosesItsTensors) {
  auto server = Serve();
  const std::string address = server->addresses().front();
  std::atomic<int> setbacks = 0;
  const auto client = NewRemoteClient({.servers = {address},
                                       .on_setback = [&](const absl::Status&) { ++setbacks; }})
                          .value();
  bool restarted = false;
  ExpectRightProduct(*client, Problem(Resident()), [&](MatmulInput input) {
    if (input != MatmulInput::kBData || std::exchange(restarted, true)) return;
    server.reset();
    server = Serve(kStoreBytes, address);
  });
  EXPECT_EQ(setbacks, 1);
  ExpectEmptyStore(*client);
}

TEST_P(Multiplying, WorkThatAServerDropsIsDoneByAnother) {
  const auto doomed = Serve(/*store_bytes=*/0);
  const auto survivor = Serve(/*store_bytes=*/0);
  std::atomic<int> setbacks = 0;
  const auto client =
      NewRemoteClient({.servers = {doomed->addresses().front(), survivor->addresses().front()},
                       .on_setback = [&](const absl::Status&) { ++setbacks; }})
          .value();
  int reads = 0;
  ExpectRightProduct(*client, Problem(Resident()), [&](MatmulInput /*input*/) {
    if (++reads == 9) doomed->Close();
  });
  EXPECT_EQ(setbacks, 1);
}

TEST_P(Multiplying, KeepsTensorsResident) {
  const auto server = Serve();
  const TensorClient tensors = Connect(*server)->OpenTensors().value();
  const Problem problem({{{217, 64}, {17, 0, 200}}, {{48, 64}, {16, 16, 16}}});
  PerMatmulInput<std::string> names;
  for (const MatmulInput input : kMatmulInputs) {
    names[input] = tensors.Write(problem.inputs[input]).value().name;
  }

  const std::string name = tensors.Run(problem.plan, names, /*ttl_seconds=*/77).value();
  EXPECT_EQ(tensors.Get(name).value().ttl_seconds, 77);
  ByteVector product(problem.plan.product_bytes());
  MXQ_EXPECT_OK(tensors.Read(name, 0, product));
  EXPECT_TRUE(product == OneJob(problem));
  MXQ_EXPECT_OK(tensors.Delete(names.b_scales));
  EXPECT_EQ(tensors.Run(problem.plan, names).status().code(), absl::StatusCode::kNotFound);
}

TEST_P(Multiplying, RefusesWhatCannotBe) {
  const auto client = Embedded();
  const auto why = [](const absl::Status& status) { return std::string(status.message()); };
  const Problem problem({{{17, 32}}, {{16, 32}}});
  EXPECT_THAT(why(client->Matmul({{{17, 32}}, {{15, 32}}}, problem.bytes()).status()),
              HasSubstr("got 512 bytes of b_data"));
  EXPECT_THAT(why(client->Run(problem.plan, problem.bytes(), {})),
              HasSubstr("got 0 bytes of product, but this call on shape [17, 16] takes 1088"));
  const Encoding wide = {.shape = {0, 1 << 20}, .direction = Direction::kColwise};
  EXPECT_THAT(why(client->Run(MatmulPlan::Create({wide, wide}).value(), ZeroOperands, Ignore)),
              HasSubstr("needs 4398046511104 bytes of memory at once"));
}

}  // namespace
}  // namespace mxq::test
