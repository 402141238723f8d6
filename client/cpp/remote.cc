#include "mxq/client/cpp/remote.h"

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/wrappers.pb.h>

#include <algorithm>
#include <future>
#include <iterator>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "mxq/base/random_name.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/fleet.h"
#include "mxq/client/cpp/remote_matmul.h"
#include "mxq/client/cpp/retries.h"
#include "mxq/client/cpp/server_error.h"
#include "mxq/client/cpp/spread.h"
#include "mxq/kernels/plan/build_info.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"

namespace mxq {
namespace {

absl::StatusOr<ServerInfo> InfoOf(const std::shared_ptr<Connection>& connection,
                                  const CallOptions& options) {
  absl::StatusOr<ServerInfo> info =
      connection->GetInfo(options.Within(connection->dialing().connect_timeout));
  const absl::Status& status = info.status();
  if (!absl::IsDeadlineExceeded(status) && !IsSetback(status)) return info;
  MXQ_RETURN_IF_ERROR(options.Check());
  std::string why =
      absl::IsDeadlineExceeded(status) ? "it does not answer" : ServerErrorOf(status)->message;
  if (absl::StrContains(why, "Socket closed") || absl::StrContains(why, "reset by peer")) {
    why += " (does it want TLS, or a client's certificate?)";
  } else if (absl::StrContains(why, "wrong version number")) {
    why += " (does it serve without TLS?)";
  } else if (absl::StrContains(why, "certificate verify failed")) {
    why += " (has its certificate expired, or is it of another authority?)";
  }
  return FromServer(connection->server(), absl::UnavailableError("cannot reach it: " + why));
}

class FleetClient final : public RemoteClient {
 public:
  FleetClient(const RemoteOptions& options, Dialing dialing)
      : fleet_(options, std::move(dialing)) {}

  // The first server's that answers, with the devices of all that do.
  absl::StatusOr<ServerInfo> GetInfo() override {
    MXQ_ASSIGN_OR_RETURN(std::vector<ServerInfo> servers, Survey({}));
    ServerInfo& all = servers.front();
    std::set<std::string> instances = {all.instance};  // Two addresses may lead to one server.
    for (ServerInfo& other : servers) {
      if (!instances.insert(other.instance).second) continue;
      std::ranges::move(other.devices, std::back_inserter(all.devices));
    }
    return std::move(all);
  }

  absl::StatusOr<std::vector<ServerInfo>> Survey(const CallOptions& options) override {
    const std::vector<std::unique_ptr<Fleet::Lane>> lanes = fleet_.TakeOneOfEachServer();
    std::vector<std::future<absl::StatusOr<ServerInfo>>> asked;
    asked.reserve(lanes.size());
    for (const auto& lane : lanes) {
      asked.push_back(std::async(std::launch::async, InfoOf, lane->connection(), options));
    }
    std::vector<ServerInfo> servers;
    std::vector<absl::Status> statuses;
    for (auto& answer : asked) {
      absl::StatusOr<ServerInfo> info = answer.get();
      if (!info.ok() && !absl::IsUnavailable(info.status())) return info.status();
      statuses.push_back(info.status());
      if (info.ok()) servers.push_back(*std::move(info));
    }
    if (servers.empty()) return statuses.front();
    for (size_t i = 0; i < lanes.size(); ++i) {
      statuses[i].ok() ? lanes[i]->ReportSuccess() : lanes[i]->ReportSetback(statuses[i]);
    }
    return servers;
  }

  absl::Status Validate(const Plan& plan, const CallOptions& options) override {
    v1::QuantizeRequest request;
    ToProto(plan, *request.mutable_spec());
    request.set_validate_only(true);
    const Attempt ask = [&](const std::shared_ptr<Connection>& connection) {
      v1::QuantizeResponse response;
      return connection->Ask(QuantizationMethod(QuantizeMessages::kName), request, response,
                             options);
    };
    return Retry(fleet_, ask, options);
  }

  absl::StatusOr<TensorClient> RunOnOneServer(const TensorClient* home, const TensorCalls& calls,
                                              const CallOptions& options) override {
    std::optional<TensorClient> tensors;
    const Attempt attempt = [&](const std::shared_ptr<Connection>& connection) {
      const std::string tag = RandomName();
      absl::Status status = calls(tensors.emplace(connection, tag));
      if (absl::StrContains(status.message(), kNoRoomForTensor)) status = AsFinal(status);
      if (status.ok()) return status;
      // At once if the server answers, since the next call may need the room.
      IsSetback(status) ? connection->DeleteTaggedLater(tag)
                        : connection->DeleteTagged(tag, options);
      return status;
    };
    MXQ_RETURN_IF_ERROR(home != nullptr ? RetryOn(fleet_, home->connection(), attempt, options)
                                        : Retry(fleet_, attempt, options));
    return *std::move(tensors);
  }

  // On the wire, the request is an Empty and the response an Int32Value.
  absl::Status CheckHealth(const CallOptions& options) override {
    MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Fleet::Lane> lane, fleet_.Take(options));
    google::protobuf::Int32Value status;
    MXQ_RETURN_IF_ERROR(lane->connection()->Ask("/grpc.health.v1.Health/Check",
                                                google::protobuf::Empty(), status, options));
    constexpr int kServing = 1;
    if (status.value() == kServing) return absl::OkStatus();
    return FromServer(lane->connection()->server(), absl::UnavailableError("it is not serving"));
  }

  absl::StatusOr<TensorClient> OpenTensors() override {
    std::vector<std::unique_ptr<Fleet::Lane>> lanes = fleet_.TakeOneOfEachServer();
    std::ranges::shuffle(lanes, std::random_device());
    absl::Status status;
    for (const auto& lane : lanes) {
      status = InfoOf(lane->connection(), {}).status();
      if (status.ok()) return TensorClient(lane->connection());
    }
    return status;
  }

 private:
  absl::StatusOr<Statistics> Execute(const Work& work) override { return Spread(fleet_, work); }
  absl::Status Multiply(const MatmulWork& work) override { return MultiplyOn(fleet_, work); }

  Fleet fleet_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RemoteClient>> NewRemoteClient(const RemoteOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Credentials credentials, ReadCredentials(options));
  return ConnectWith(options, credentials, {});
}

absl::StatusOr<std::unique_ptr<RemoteClient>> ConnectWith(const RemoteOptions& options,
                                                          const Credentials& credentials,
                                                          const CallOptions& connecting) {
  MXQ_ASSIGN_OR_RETURN(Dialing dialing, Dialing::From(options, credentials));
  auto client = std::make_unique<FleetClient>(options, std::move(dialing));
  MXQ_RETURN_IF_ERROR(client->Survey(connecting).status());
  return client;
}

}  // namespace mxq
