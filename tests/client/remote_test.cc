// What only the remote client does: shares, retries, resident tensors and distrust.

#include "mxq/client/cpp/remote.h"

#include <gmock/gmock.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "mxq/server/server.h"
#include "mxq/tests/harness/backend_test.h"
#include "mxq/v1/quantization_service.grpc.pb.h"

namespace mxq::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

absl::Status Succeed(Part /*part*/, int64_t /*offset*/, std::span<const std::byte> /*bytes*/) {
  return absl::OkStatus();
}

absl::Status Zeros(Part /*part*/, int64_t /*offset*/, std::span<std::byte> into) {
  std::ranges::fill(into, std::byte{0});
  return absl::OkStatus();
}

class Remote : public BackendTest {
 protected:
  std::unique_ptr<server::Server> Serve(const server::CallLimits& limits = {},
                                        const std::string& address = "127.0.0.1:0") const {
    const Engine engine = Engine::Create(device_, {.staging_bytes = 256 << 20}).value();
    return server::Server::Start({engine}, {.listen = {address},
                                            .metrics_listen = "127.0.0.1:0",
                                            .limits = limits,
                                            .resident_bytes = 256 << 20})
        .value();
  }

  // The client gives the bytes of one launch. `midway` runs once, when a third of them have come.
  void ExpectRightBytes(
      Client& client, const Plan& plan, const std::function<void()>& midway = [] {}) const {
    SCOPED_TRACE(Describe(plan));
    const Parts inputs = InputsFor(plan, 1);
    const Result expected = Launch(plan, inputs);
    Result got;
    for (const Part part : plan.outputs()) got.parts[part].resize(plan.bytes(part), 0xFF);
    std::atomic<int64_t> received = 0;
    std::atomic<bool> passed = false;
    const auto statistics = client.Run(
        plan,
        [&](Part part, int64_t offset, std::span<std::byte> into) {
          std::memcpy(into.data(), &inputs[part][offset], into.size());
          return absl::OkStatus();
        },
        [&](Part part, int64_t offset, std::span<const std::byte> bytes) {
          std::memcpy(&got.parts[part][offset], bytes.data(), bytes.size());
          received += bytes.size();
          if (received > plan.output_bytes() / 3 && !passed.exchange(true)) midway();
          return absl::OkStatus();
        });
    MXQ_ASSERT_OK(statistics.status());
    got.statistics = *statistics;
    MXQ_EXPECT_OK(CompareExactly(got, expected));
  }
};

INSTANTIATE_TEST_SUITE_P(On, Remote, testing::ValuesIn(Devices()),
                         testing::PrintToStringParamName());

TEST_P(Remote, SharesMakeTheSameBytesInEveryKindOfMode) {
  const auto server = Serve();
  const auto client = NewRemoteClient({.servers = server->addresses()}).value();
  Encoding encoding = {{12'000, 1001}, {100, 0, 7000, 4900}};
  for (const ScaleLayout layout : {ScaleLayout::kCompact, ScaleLayout::kGfx950}) {
    encoding.scale_layout = layout;
    for (const Direction direction : {Direction::kRowwise, Direction::kColwise}) {
      encoding.direction = direction;
      ExpectRightBytes(*client, MakePlan({.encoding = encoding, .report_errors = true}));
      ExpectRightBytes(*client, MakePlan(DequantizeSpec{encoding, Dtype::kF32}));
    }
  }
  encoding = {encoding.shape, encoding.group_rows, Element::kE5M2, Direction::kBoth};
  ExpectRightBytes(*client,
                   MakePlan({.encoding = encoding, .fusion = {Activation::kRelu, true, true}}));
}

TEST_P(Remote, CallsThatTimeOutLeaveNoTensor) {
  const auto server = Serve();
  const TensorClient tensors =
      NewRemoteClient({.servers = server->addresses()}).value()->OpenTensors().value();
  const Plan plan = MakePlan({{{32}}});
  const std::vector<std::byte> values(plan.bytes(Part::kValues));
  PerPart<std::string> inputs;
  inputs[Part::kValues] = tensors.Write(values).value().name;
  // The deadline hovers about the time that a call takes, which is when replies are lost.
  std::chrono::nanoseconds patience = 500us;
  const auto soon = [&] { return CallOptions{CallOptions::Clock::now() + patience}; };
  int timeouts = 0;
  for (int call = 0; call < 2000; ++call) {
    if (const auto written = tensors.Write(values, {}, soon()); written.ok()) {
      MXQ_ASSERT_OK(tensors.Delete(written->name));
    }
    const auto outputs = tensors.Run(plan, inputs, /*ttl_seconds=*/0, soon());
    if (absl::IsDeadlineExceeded(outputs.status())) {
      ++timeouts;
      patience += patience / 8;
      continue;
    }
    MXQ_ASSERT_OK(outputs.status());
    for (const Part part : plan.outputs()) MXQ_ASSERT_OK(tensors.Delete(outputs->names[part]));
    patience -= patience / 8;
  }
  // gRPC rounds deadlines up to a millisecond, which most calls meet on a fast machine.
  EXPECT_GT(timeouts, 0);
  EXPECT_LT(timeouts, 2000);
  MXQ_ASSERT_OK(tensors.Delete(inputs[Part::kValues]));

  // Only an empty store has room for this.
  const auto is_empty = [&] {
    const auto fill = [](int64_t /*offset*/, std::span<std::byte> into) {
      return Zeros({}, 0, into);
    };
    return tensors.Write(256 << 20, fill).ok();
  };
  int tries = 0;
  while (!is_empty() && ++tries < 100) std::this_thread::sleep_for(100ms);
  EXPECT_LT(tries, 100);
}

TEST_P(Remote, WorkThatAServerDropsIsDoneByAnother) {
  const auto doomed = Serve();
  const auto survivor = Serve();
  const std::string address = doomed->addresses().front();
  std::atomic<int> setbacks = 0;
  const auto client =
      NewRemoteClient({.servers = {address, survivor->addresses().front()},
                       .connections = 1,
                       .on_setback =
                           [&](const absl::Status& why) {
                             EXPECT_THAT(std::string(why.message()), HasSubstr(address));
                             ++setbacks;
                           }})
          .value();
  ExpectRightBytes(*client, MakePlan({.encoding = {{30'000'000}}, .report_errors = true}),
                   [&] { doomed->Close(); });
  EXPECT_GE(setbacks, 1);
}

TEST_P(Remote, WorkOutlastsARestartOfTheOnlyServer) {
  const auto first = Serve();
  const std::string address = first->addresses().front();
  const auto client = NewRemoteClient({.servers = {address}, .connections = 1}).value();
  std::unique_ptr<server::Server> second;
  ExpectRightBytes(*client, MakePlan({{{30'000'000}}}), [&] {
    first->Close();
    std::this_thread::sleep_for(300ms);
    second = Serve({}, address);
  });
}

TEST_P(Remote, WaitsForAFullServer) {
  const auto server = Serve({.max_streams = 1});
  std::atomic<int> refusals = 0;
  const auto count = [&](const absl::Status& why) { refusals += absl::IsResourceExhausted(why); };
  const auto client =
      NewRemoteClient({.servers = server->addresses(), .on_setback = count}).value();
  ExpectRightBytes(*client, MakePlan({{{30'000'000}}}));
  EXPECT_GE(refusals, 1);
}

TEST_P(Remote, ScalesThatAreMostlyPaddingStayWithinTheServersLimit) {
  const auto server = Serve();
  const auto client = NewRemoteClient({.servers = server->addresses(), .connections = 1}).value();
  std::vector<int64_t> group_rows(kMaxGroups - 1, 1);
  group_rows.push_back(14'000'000);
  const Plan plan = MakePlan(DequantizeSpec{
      {.shape = {14'065'535, 1}, .group_rows = group_rows, .scale_layout = ScaleLayout::kGfx950}});
  MXQ_EXPECT_OK(client->Run(plan, Zeros, Succeed).status());
}

TEST_P(Remote, ADeadlineOrAStopEndsACallThatIsWaitingToRetry) {
  const auto server = Serve();
  std::stop_source stop;
  const auto client = NewRemoteClient({.servers = server->addresses(), .retry_time = 1h}).value();
  server->Close();
  const Plan plan = MakePlan({{{100'000'000}}});
  EXPECT_EQ(client->Run(plan, Zeros, Succeed, {CallOptions::Clock::now() + 300ms}).status().code(),
            absl::StatusCode::kDeadlineExceeded);
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(300ms);
    stop.request_stop();
  });
  EXPECT_EQ(client->Run(plan, Zeros, Succeed, {.stop = stop.get_token()}).status().code(),
            absl::StatusCode::kCancelled);
}

TEST_P(Remote, KeepsTensorsResident) {
  const auto server = Serve();
  const TensorClient tensors =
      NewRemoteClient({.servers = server->addresses()}).value()->OpenTensors().value();
  const Plan plan = MakePlan({.encoding = {.shape = {3000, 2000}, .direction = Direction::kBoth},
                              .fusion = {.dbias = true},
                              .report_errors = true});
  const Parts inputs = InputsFor(plan, 1);
  PerPart<std::string> names;
  const auto written =
      tensors.Write(std::as_bytes(std::span(inputs[Part::kValues])), {.ttl_seconds = 77});
  MXQ_ASSERT_OK(written.status());
  names[Part::kValues] = written->name;
  EXPECT_EQ(tensors.Get(written->name).value().ttl_seconds, 77);

  const ResidentOutputs outputs = tensors.Run(plan, names).value();
  Result got = {.statistics = outputs.statistics};
  for (const Part part : plan.outputs()) {
    got.parts[part].resize(plan.bytes(part));
    const auto into = std::as_writable_bytes(std::span(got.parts[part]));
    MXQ_EXPECT_OK(tensors.Read(outputs.names[part], 0, into.first(5)));
    MXQ_EXPECT_OK(tensors.Read(outputs.names[part], 5, into.subspan(5)));
  }
  MXQ_EXPECT_OK(CompareExactly(got, Launch(plan, inputs)));
  MXQ_EXPECT_OK(tensors.Delete(written->name));
  EXPECT_EQ(tensors.Run(plan, names).status().code(), absl::StatusCode::kNotFound);
}

// A stock generated server that answers streams from a script, and notes who calls.
class ScriptedServer final : public v1::QuantizationService::Service {
 public:
  using Stream = grpc::ServerReaderWriter<v1::StreamQuantizeResponse, v1::StreamQuantizeRequest>;
  using Script =
      std::function<void(grpc::ServerContext&, Stream*)>;  // The stream is null if unary.

  explicit ScriptedServer(Script script) : script_(std::move(script)) {
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_)
                  .RegisterService(this)
                  .BuildAndStart();
  }

  std::unique_ptr<Client> Connect(RemoteOptions options = {}) const {
    options.servers = {"127.0.0.1:" + std::to_string(port_)};
    return NewRemoteClient(options).value();
  }

  std::atomic<grpc::StatusCode> code = grpc::StatusCode::OK;  // That ends each call.

  size_t connections() const { return peers_.size(); }

 private:
  grpc::Status GetServerInfo(grpc::ServerContext* /*context*/,
                             const v1::GetServerInfoRequest* /*request*/,
                             v1::GetServerInfoResponse* /*response*/) override {
    return grpc::Status::OK;
  }

  grpc::Status Quantize(grpc::ServerContext* context, const v1::QuantizeRequest* /*request*/,
                        v1::QuantizeResponse* /*response*/) override {
    return StreamQuantize(context, nullptr);
  }

  grpc::Status StreamQuantize(grpc::ServerContext* context, Stream* stream) override {
    {
      const std::lock_guard lock(mutex_);
      peers_.insert(context->peer());
    }
    script_(*context, stream);
    return {code, "scripted"};
  }

  const Script script_;
  std::mutex mutex_;
  std::set<std::string> peers_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

TEST(RemoteClient, FourChannelsAreFourConnectionsForOneTensorOrMany) {
  for (const auto& [callers, values] : {std::pair(1, 100'000'000), std::pair(4, 32)}) {
    std::latch all_came(callers == 1 ? 8 : 4);
    const ScriptedServer server([&](auto&, auto*) {
      if (!all_came.try_wait()) all_came.arrive_and_wait();
    });
    const std::unique_ptr<Client> client = server.Connect({.connections = 4});
    const Plan plan = MakePlan({{{values}}});
    std::vector<std::jthread> threads(callers);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { client->Run(plan, Zeros, Succeed).IgnoreError(); });
    }
    threads.clear();
    EXPECT_EQ(server.connections(), 4);
  }
}

TEST(RemoteClient, ADeadlineOrAStopEndsACallThatGetsNoAnswer) {
  std::stop_source stop;
  const ScriptedServer server([&](grpc::ServerContext& context, auto*) {
    stop.request_stop();
    while (!context.IsCancelled()) std::this_thread::sleep_for(5ms);
  });
  const std::unique_ptr<Client> client = server.Connect();
  const Plan plan = MakePlan({{{100'000'000}}});
  EXPECT_EQ(client->Run(plan, Zeros, Succeed, {.stop = stop.get_token()}).status().code(),
            absl::StatusCode::kCancelled);
  EXPECT_EQ(client->Run(plan, Zeros, Succeed, {CallOptions::Clock::now() + 200ms}).status().code(),
            absl::StatusCode::kDeadlineExceeded);
}

TEST(RemoteClient, TimeSpentOnAFullServerDoesNotCountAgainstAFailure) {
  const auto full_until = std::chrono::steady_clock::now() + 1s;
  std::atomic<int> failures = 0;
  ScriptedServer server([&](auto&, auto*) {
    using grpc::StatusCode;
    server.code = std::chrono::steady_clock::now() < full_until ? StatusCode::RESOURCE_EXHAUSTED
                  : failures++ == 0                             ? StatusCode::UNAVAILABLE
                                                                : StatusCode::ALREADY_EXISTS;
  });
  EXPECT_EQ(server.Connect({.retry_time = 500ms})
                ->Run(MakePlan({{{32}}}), Zeros, Succeed)
                .status()
                .code(),
            absl::StatusCode::kAlreadyExists);
}

TEST(RemoteClient, AReplyThatIsShortOrOutOfPlaceIsAnErrorAndNeverReachesTheSink) {
  struct Case {
    v1::Part part;
    int64_t offset;
    size_t bytes;
    const char* error;
  };
  for (const Case& bad : {Case{v1::PART_ROWWISE_DATA, 0, 0, "has 0 of the 2000000 bytes"},
                          Case{v1::PART_ROWWISE_DATA, 1, 1, "1 bytes at offset 1"},
                          Case{v1::PART_ROWWISE_SCALES, 0, 62'501, "62501 bytes at offset 0"},
                          Case{v1::PART_VALUES, 0, 1, "unexpected chunk of values"}}) {
    const ScriptedServer server([&](auto&, ScriptedServer::Stream* stream) {
      v1::StreamQuantizeResponse response;
      response.mutable_chunk()->set_part(bad.part);
      response.mutable_chunk()->set_offset(bad.offset);
      response.mutable_chunk()->mutable_content()->resize(bad.bytes);
      stream->Write(response);
    });
    const auto refuse = [](auto...) { return absl::InternalError("the sink was called"); };
    const absl::Status status =
        server.Connect()->Run(MakePlan({{{2'000'000}}}), Zeros, refuse).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kDataLoss);
    EXPECT_THAT(std::string(status.message()), HasSubstr(bad.error));
  }
}

}  // namespace
}  // namespace mxq::test
