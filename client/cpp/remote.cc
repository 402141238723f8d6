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
#include "mxq/base/status.h"
#include "mxq/client/cpp/fleet.h"
#include "mxq/client/cpp/remote_matmul.h"
#include "mxq/client/cpp/spread.h"

namespace mxq {
namespace {

constexpr int kMaxConnections = 64;

absl::StatusOr<ServerInfo> InfoOf(const std::shared_ptr<Connection>& connection) {
  const auto deadline = CallOptions::Clock::now() + connection->dialing().connect_timeout;
  absl::StatusOr<ServerInfo> info = connection->GetInfo({deadline});
  const absl::Status& status = info.status();
  if (absl::IsDeadlineExceeded(status)) {
    return absl::UnavailableError("cannot reach " + connection->server() + ": it does not answer");
  }
  if (!IsSetback(status)) return info;
  const std::string message(status.message());
  const bool hung_up =
      absl::StrContains(message, "Socket closed") || absl::StrContains(message, "reset by peer");
  return absl::UnavailableError("cannot reach " + message +
                                (hung_up ? " (does it want TLS, or a client's certificate?)" : ""));
}

class FleetClient final : public RemoteClient {
 public:
  FleetClient(const RemoteOptions& options, Dialing dialing)
      : fleet_(options, std::move(dialing)) {}

  // The first server's that answers, with the devices of all that do.
  absl::StatusOr<ServerInfo> GetInfo() override {
    const std::vector<std::unique_ptr<Fleet::Lane>> lanes = fleet_.TakeOneOfEachServer();
    std::vector<std::future<absl::StatusOr<ServerInfo>>> asked;
    asked.reserve(lanes.size());
    for (const auto& lane : lanes) {
      asked.push_back(std::async(std::launch::async, InfoOf, lane->connection()));
    }
    std::optional<ServerInfo> all;
    std::set<std::string> instances;  // Two addresses may lead to one server.
    std::vector<absl::Status> statuses;
    for (auto& answer : asked) {
      absl::StatusOr<ServerInfo> info = answer.get();
      if (!info.ok() && !absl::IsUnavailable(info.status())) return info;
      statuses.push_back(info.status());
      if (!info.ok() || !instances.insert(info->instance).second) continue;
      if (all) {
        std::ranges::move(info->devices, std::back_inserter(all->devices));
      } else {
        all = *std::move(info);
      }
    }
    if (!all) return statuses.front();
    for (size_t i = 0; i < lanes.size(); ++i) {
      statuses[i].ok() ? lanes[i]->ReportSuccess() : lanes[i]->ReportSetback(statuses[i]);
    }
    return *std::move(all);
  }

  // On the wire, the request is an Empty and the response an Int32Value.
  absl::Status CheckHealth(const CallOptions& options) override {
    MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Fleet::Lane> lane, fleet_.Take(options));
    google::protobuf::Int32Value status;
    MXQ_RETURN_IF_ERROR(lane->connection()->Ask("/grpc.health.v1.Health/Check",
                                                google::protobuf::Empty(), status, options));
    constexpr int kServing = 1;
    if (status.value() == kServing) return absl::OkStatus();
    return absl::UnavailableError(lane->connection()->server() + " is not serving");
  }

  absl::StatusOr<TensorClient> OpenTensors() override {
    std::vector<std::unique_ptr<Fleet::Lane>> lanes = fleet_.TakeOneOfEachServer();
    std::ranges::shuffle(lanes, std::random_device());
    absl::Status status;
    for (const auto& lane : lanes) {
      status = InfoOf(lane->connection()).status();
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
  if (options.servers.empty() || std::ranges::count(options.servers, "") > 0) {
    return InvalidArgument("a server's address is missing; expected HOST:PORT");
  }
  for (const std::string& address : options.servers) {
    // gRPC would read only as far as a zero byte, and so call another address.
    if (absl::StrContains(address, '\0')) {
      return InvalidArgument("the address %s holds a zero byte", Quoted(address));
    }
  }
  if (options.connections < 1 || options.connections > kMaxConnections) {
    return InvalidArgument("%d connections were asked for; expected 1 to %d", options.connections,
                           kMaxConnections);
  }
  MXQ_ASSIGN_OR_RETURN(Dialing dialing, Dialing::From(options));
  auto client = std::make_unique<FleetClient>(options, std::move(dialing));
  MXQ_RETURN_IF_ERROR(client->GetInfo().status());
  return client;
}

}  // namespace mxq
