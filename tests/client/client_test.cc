// The remote and the embedded client behave alike.

#include "mxq/client/cpp/client.h"

#include <gmock/gmock.h>
#include <grpc/grpc.h>
#include <sys/resource.h>

#include <thread>

#include "mxq/base/status.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/remote.h"
#include "mxq/server/server.h"
#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/plain_form.h"

namespace mxq::test {
namespace {

using testing::HasSubstr;

std::span<const std::byte> SpanOf(const Bytes& bytes) { return std::as_bytes(std::span(bytes)); }

Bytes BytesOf(const std::vector<std::byte>& bytes) {
  const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

class Clients : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (device_ == nullptr) return;
    // Small slabs, so that small tensors are cut, and not where the client cuts them.
    Engine engine =
        Engine::Create(device_, {.staging_bytes = 64 << 20, .slab_bytes = 100'000}).value();
    server_ = server::Server::Start({engine}, {{"127.0.0.1:0"}, "127.0.0.1:0"}).value();
    remote_ = NewRemoteClient({.servers = server_->addresses(), .retry_time = {}}).value();
    embedded_ = NewEmbeddedClient({.device = GetParam().device}).value();
  }

  std::vector<Client*> Both() const { return {remote_.get(), embedded_.get()}; }

  // Quantize and dequantize each give what one launch does.
  void ExpectRoundTrip(Client& client, const QuantizeSpec& spec) const {
    const Plan plan = MakePlan(spec);
    SCOPED_TRACE(Describe(plan));
    const Parts inputs = InputsFor(plan, 1);
    const auto tensor = client.Quantize(spec, SpanOf(inputs[Part::kValues]),
                                        SpanOf(inputs[Part::kActivationInput]));
    MXQ_ASSERT_OK(tensor.status());
    Result got = {.statistics = tensor->statistics};
    for (const Part part : kAllParts) got.parts[part] = BytesOf(tensor->parts[part]);
    MXQ_EXPECT_OK(CompareExactly(got, Launch(plan, inputs)));

    for (const Direction direction : reference::DirectionsOf(spec.encoding.direction)) {
      DequantizeSpec back = {tensor->encoding, spec.dtype};
      back.encoding.direction = direction;
      const auto values = client.Dequantize(back, *tensor);
      MXQ_ASSERT_OK(values.status());
      EXPECT_TRUE(BytesOf(*values) == Launch(MakePlan(back), got.parts).parts[Part::kValues]);
    }
  }

  // For plans with inputs that Quantize and Dequantize do not take.
  static absl::StatusOr<Result> RunOn(Client& client, const Plan& plan, const Parts& inputs) {
    InputBytes from;
    OutputBytes to;
    Result result;
    for (const Part part : plan.inputs()) from[part] = SpanOf(inputs[part]);
    for (const Part part : plan.outputs()) {
      result.parts[part].resize(plan.bytes(part), 0xFF);
      to[part] = std::as_writable_bytes(std::span(result.parts[part]));
    }
    MXQ_ASSIGN_OR_RETURN(result.statistics, client.Run(plan, from, to));
    return result;
  }

  void ExpectOneLaunch(const Plan& plan) const {
    const Parts inputs = InputsFor(plan, 1);
    for (Client* client : Both()) {
      const absl::StatusOr<Result> result = RunOn(*client, plan, inputs);
      MXQ_EXPECT_OK(result.ok() ? CompareExactly(*result, Launch(plan, inputs)) : result.status())
          << Describe(plan);
    }
  }

  std::unique_ptr<server::Server> server_;
  std::unique_ptr<Client> remote_;
  std::unique_ptr<Client> embedded_;
};

INSTANTIATE_TEST_SUITE_P(On, Clients, testing::ValuesIn(Devices()),
                         testing::PrintToStringParamName());

TEST_P(Clients, RefuseAnOutputThatMemoryCannotHold) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer aborts where an allocation would throw";
#endif
  // With no limit, a kernel that always overcommits would grant the 256 GiB of this dbias.
  rlimit before = {};
  ASSERT_EQ(getrlimit(RLIMIT_AS, &before), 0);
  const rlimit lowered = {std::min(rlim_t{128} << 30, before.rlim_cur), before.rlim_max};
  const QuantizeSpec spec = {
      .encoding = {.shape = {0, kMaxTiledCols}, .group_rows = std::vector<int64_t>(kMaxGroups)},
      .fusion = {.dbias = true}};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &lowered), 0);
  const absl::Status status = embedded_->Quantize(spec, {}).status();
  ASSERT_EQ(setrlimit(RLIMIT_AS, &before), 0);
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
}

TEST_P(Clients, GiveTheBytesOfOneLaunchInEveryModeFromManyThreads) {
  std::vector<std::jthread> threads(4);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([this, seed] {
      Random random(seed);
      for (int i = 0; i < 25; ++i) {
        const QuantizeSpec spec = RandomSpec(random, 4, 700, 500);
        ExpectOneLaunch(MakePlan(RandomWholeSpec(random, 4, 700, 500)));
        if (spec.fusion.row_weights || spec.column_weights ||
            spec.tensor_scales != TensorScales::kFound) {
          ExpectOneLaunch(MakePlan(spec));
          continue;
        }
        for (Client* client : Both()) ExpectRoundTrip(*client, spec);
      }
    });
  }
}

// A tensor scale then takes a pass of its own, and a long row is cut.
TEST_P(Clients, TakeLargeTensorsInEveryFormat) {
  for (const Format format :
       {Format::kMxfp4, Format::kNvfp4, Format::kFp8Channel, Format::kFp8Block}) {
    for (Client* client : Both()) {
      ExpectRoundTrip(*client,
                      {{.shape = {4100, 1001}, .group_rows = {3, 4000, 0, 97}, .format = format}});
      if (BlockFormatOf(format).is_fp4())
        ExpectRoundTrip(*client, {{.shape = {2, 3'000'001}, .format = format}});
    }
  }
}

TEST_P(Clients, TakeTensorsOfManyMessages) {
  for (Client* client : Both()) {
    ExpectRoundTrip(*client, {{{9'000'001}}});
    ExpectRoundTrip(
        *client,
        {{{9000, 1000}, {8000, 1000}, Element::kE4M3, Direction::kBoth, ScaleLayout::kGfx950}});
  }
}

TEST_P(Clients, StreamEveryInputOfAGatedActivation) {
  for (const bool backward : {false, true}) {
    const Fusion fusion = {Activation::kSwiglu, backward, /*dbias=*/true, /*row_weights=*/true};
    ExpectOneLaunch(MakePlan({.encoding = {{5000, 1002}, {4000, 1000}}, .fusion = fusion}));
    ExpectOneLaunch(MakePlan({.encoding = {{900'000, 2}}, .fusion = fusion}));
    ExpectOneLaunch(MakePlan({.encoding = {{900'000, 0}}, .fusion = fusion}));
  }
}

TEST_P(Clients, TakeWholeTensorsAsFarAsStagingGoes) {
  Encoding encoding = {.shape = {3000, 1000},
                       .direction = Direction::kColwise,
                       .transpose_colwise = true,
                       .device_groups = {9}};
  ExpectOneLaunch(MakePlan({encoding}));
  ExpectOneLaunch(MakePlan(DequantizeSpec{encoding}));
  encoding.shape[0] *= 10;
  const Plan plan = MakePlan({encoding});
  EXPECT_THAT(std::string(RunOn(*remote_, plan, InputsFor(plan, 1)).status().message()),
              HasSubstr("--staging-mib is too small"));
}

TEST_P(Clients, RefuseWrongDeviceGroups) {
  for (const int64_t cols : {32, 40'000}) {
    const Plan plan = MakePlan({{.shape = {50, cols}, .device_groups = {2}}});
    Parts inputs = InputsFor(plan, 1);
    inputs[Part::kGroups] = GroupsInput({2}, {30, 21});
    for (Client* client : Both()) {
      EXPECT_THAT(std::string(RunOn(*client, plan, inputs).status().message()),
                  HasSubstr("1 of the groups"));
    }
  }
}

TEST_P(Clients, EmbeddedTakesRowsTooWideForItsStaging) {
  ExpectRoundTrip(*embedded_, {.encoding = {.shape = {129, 262'144}, .direction = Direction::kBoth},
                               .dtype = Dtype::kF32,
                               .fusion = {.dbias = true}});
}

TEST_P(Clients, RefuseWrongByteCounts) {
  const Bytes bytes(63);
  for (Client* client : Both()) {
    EXPECT_THAT(std::string(client->Quantize({{{32}}}, SpanOf(bytes)).status().message()),
                HasSubstr("got 63 bytes of values"));
    EXPECT_THAT(std::string(client->Dequantize({{{63}}}, SpanOf(bytes), {}).status().message()),
                HasSubstr("got 0 bytes of rowwise_scales"));
  }
}

TEST_P(Clients, ReturnTheErrorOfASourceOrSinkAndGoOn) {
  const Plan plan = MakePlan({{{50'000'000}}});
  const auto succeed = [](Part, int64_t, auto) { return absl::OkStatus(); };
  const auto fail_late = [](Part, int64_t offset, auto) {
    return offset > 3'000'000 ? absl::DataLossError("torn") : absl::OkStatus();
  };
  for (Client* client : Both()) {
    EXPECT_EQ(client->Run(plan, fail_late, succeed).status(), absl::DataLossError("torn"));
    EXPECT_EQ(client->Run(plan, succeed, fail_late).status(), absl::DataLossError("torn"));
    ExpectRoundTrip(*client, {{{100, 100}}});
  }
}

TEST_P(Clients, StopInTheMiddleOrAtADeadlineAndGoOn) {
  const Plan plan = MakePlan({{{int64_t{1} << 40}}});
  const auto succeed = [](Part, int64_t, auto) { return absl::OkStatus(); };
  for (Client* client : Both()) {
    std::stop_source stop;
    const auto stop_at_once = [&](Part, int64_t, auto) {
      stop.request_stop();
      return absl::OkStatus();
    };
    EXPECT_EQ(client->Run(plan, succeed, stop_at_once, {.stop = stop.get_token()}).status().code(),
              absl::StatusCode::kCancelled);
    const auto deadline = CallOptions::Clock::now() + std::chrono::milliseconds(100);
    EXPECT_EQ(client->Run(plan, succeed, succeed, {deadline}).status().code(),
              absl::StatusCode::kDeadlineExceeded);
    ExpectRoundTrip(*client, {{{100, 100}}});
  }
}

TEST_P(Clients, DoNotWaitForGrpcToShutDown) {
  remote_.reset();
  server_.reset();
  EXPECT_TRUE(grpc_is_initialized());
}

TEST_P(Clients, NameTheDeviceAndAServerThatIsGone) {
  for (Client* client : Both()) {
    EXPECT_EQ(client->GetInfo().value().devices.at(0).name, GetParam().device);
  }
  const std::string address = server_->addresses().front();
  server_.reset();
  for (const absl::Status& status : {remote_->Quantize({{{0}}}, {}).status(),
                                     NewRemoteClient({.servers = {address}}).status()}) {
    EXPECT_EQ(status.code(), absl::StatusCode::kUnavailable);
    EXPECT_THAT(std::string(status.message()), HasSubstr(address));
  }
}

TEST(RemoteClientTest, RefusesAnAddressWithAZeroByte) {
  const absl::Status status = NewRemoteClient({.servers = {std::string("unix:a\0b", 8)}}).status();
  EXPECT_THAT(std::string(status.message()), HasSubstr("zero byte"));
}

}  // namespace
}  // namespace mxq::test
