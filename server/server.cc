#include "mxq/server/server.h"

#include <grpcpp/impl/service_type.h>

#include <algorithm>
#include <utility>

#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/proto/transport.h"
#include "mxq/server/net/address.h"
#include "mxq/server/net/credentials.h"
#include "mxq/server/net/socket_meter.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/rpc/services.h"
#include "mxq/server/telemetry/log.h"
#include "mxq/server/trimmer.h"

namespace mxq::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTick{200};

// A fast connection brings 20 MB in the first. The second keeps audits to a few percent of a core.
constexpr std::chrono::microseconds kAuditPeriod{10'000};
constexpr std::chrono::microseconds kAuditPeriodPerDescriptor{100};

// Each can be sending on a connection of its own.
int WorkerCount() { return std::clamp(UsableCores() / 2, 2, 16); }

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    std::vector<Engine> engines, const ServerOptions& options,
    std::function<void(const absl::Status&)> on_failure) {
  auto server = std::make_unique<Server>(std::move(engines), options.limits);
  MXQ_RETURN_IF_ERROR(server->Open(options, std::move(on_failure)));
  return server;
}

Server::Server(std::vector<Engine> engines, const CallLimits& limits)
    : devices_(std::move(engines)),
      memory_{.devices = devices_.size()},
      metrics_(devices_.names()),
      calls_(limits, memory_.queued_bytes()),
      intake_(memory_.arriving_bytes()),
      workers_(WorkerCount()) {}

absl::Status Server::Open(const ServerOptions& options,
                          std::function<void(const absl::Status&)> on_failure) {
  const std::lock_guard lock(ports_mutex_);
  KeepGrpcRunning();
  MXQ_ASSIGN_OR_RETURN(auto credentials, NewCredentials(options.security, metrics_));
  MXQ_ASSIGN_OR_RETURN(tensors_, TensorStore::Create(devices_, options.resident_bytes));
  const auto fail = [this, on_failure = std::move(on_failure)](const absl::Status& why) {
    StopTakingCalls();
    if (on_failure) on_failure(why);
  };
  MXQ_ASSIGN_OR_RETURN(monitor_, DeviceMonitor::Start(devices_, fail));
  const Backend backend = {devices_, *monitor_, *tensors_, calls_, intake_, metrics_, workers_};

  // Metrics first, so that a server which takes calls can always be watched. Probes last, so that
  // one which is SERVING takes calls.
  MXQ_RETURN_IF_ERROR(CheckTcpAddress(options.metrics_listen));
  MXQ_ASSIGN_OR_RETURN(metrics_port_, MetricsPort::Open(options.metrics_listen, backend));
  metrics_address_ = WithPort(options.metrics_listen, metrics_port_->port());
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(NewQuantizationService(backend));
  services.push_back(NewTensorService(backend));
  MXQ_ASSIGN_OR_RETURN(grpc_,
                       GrpcPort::Open(options.listen, std::move(credentials), std::move(services),
                                      options.limits.idle_timeout, memory_.transport_bytes()));
  if (!options.health_listen.empty()) {
    MXQ_ASSIGN_OR_RETURN(probes_, GrpcPort::OpenForProbes(options.health_listen));
  }
  timekeeper_ =
      std::jthread([this, backend](const std::stop_token& stop) { KeepTime(backend, stop); });
  auditor_ = std::jthread(
      [this, own = addresses()](const std::stop_token& stop) { AuditIntake(own, stop); });
  return absl::OkStatus();
}

void Server::Drain(std::chrono::seconds grace) {
  StopTakingCalls();
  calls_.WaitUntilEmpty(Clock::now() + grace);
}

void Server::Close() {
  StopTakingCalls();
  for (const std::shared_ptr<Call>& call : calls_.Calls()) call->Abort();
  const std::lock_guard lock(ports_mutex_);
  grpc_.reset();
  probes_.reset();
  calls_.WaitUntilEmpty(Clock::time_point::max());
}

void Server::StopTakingCalls() {
  const std::lock_guard lock(ports_mutex_);
  calls_.Close();
  if (grpc_) grpc_->ReportNotServing();
  if (probes_) probes_->ReportNotServing();
}

void Server::KeepTime(const Backend& backend, const std::stop_token& stop) {
  Trimmer trimmer(backend);
  while (Sleep(kTick, stop)) {
    for (const std::shared_ptr<Call>& call : calls_.Calls()) call->CheckTime();
    tensors_->DeleteExpired();
    trimmer.TrimIfQuiet();
  }
}

void Server::AuditIntake(const std::vector<std::string>& addresses, const std::stop_token& stop) {
  SocketMeter meter(addresses);
  while (Sleep(std::max(kAuditPeriod, meter.descriptors() * kAuditPeriodPerDescriptor), stop)) {
    for (const std::string& flooded : intake_.Audit([&meter] { return meter.Read(); })) {
      metrics_.AddOversizedRequest();
      Log(LogLevel::kInfo, "connection closed",
          {{"peer", flooded}, {"error", "it sent far more than its calls can take"}});
      meter.Disconnect(flooded);
    }
  }
}

}  // namespace mxq::server
