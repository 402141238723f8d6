// A running mxq-server: devices behind gRPC, with a port for metrics and perhaps one for probes.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/server/backend.h"
#include "mxq/server/net/grpc_port.h"
#include "mxq/server/net/metrics_port.h"
#include "mxq/server/options.h"
#include "mxq/server/resources/memory_shares.h"

namespace mxq::server {

class Server {
 public:
  // Tests each device first. Once this returns, every port answers. If a device dies later, the
  // server stops taking calls and `on_failure` runs, once, on a thread that it must not block.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      std::vector<Engine> engines, const ServerOptions& options,
      std::function<void(const absl::Status&)> on_failure = nullptr);

  Server(std::vector<Engine> engines, const CallLimits& limits);
  ~Server() { Close(); }  // NOLINT(bugprone-exception-escape): the log replaces bad UTF-8.

  // With the ports that were taken.
  const std::vector<std::string>& addresses() const { return grpc_->addresses(); }
  const std::string& metrics_address() const { return metrics_address_; }
  std::string health_address() const { return probes_ ? probes_->addresses().front() : ""; }

  // Reports NOT_SERVING, refuses new calls, and waits up to `grace` for those in flight.
  void Drain(std::chrono::seconds grace);

  // Ends any calls with UNAVAILABLE, and closes the gRPC ports, whose addresses are then unknown.
  void Close();

 private:
  absl::Status Open(const ServerOptions& options,
                    std::function<void(const absl::Status&)> on_failure);
  void StopTakingCalls();
  void KeepTime(const Backend& backend, const std::stop_token& stop);
  void AuditIntake(const std::vector<std::string>& addresses, const std::stop_token& stop);

  // Each member may use those above it. The ports' calls use the monitor too, so Close ends them.
  DevicePool devices_;
  const MemoryShares memory_;
  Metrics metrics_;
  CallRegistry calls_;
  Intake intake_;
  WorkerPool workers_;
  std::unique_ptr<TensorStore> tensors_;
  std::mutex ports_mutex_;  // The monitor may report while the ports open or close.
  std::unique_ptr<GrpcPort> grpc_;
  std::unique_ptr<GrpcPort> probes_;
  std::unique_ptr<DeviceMonitor> monitor_;
  std::unique_ptr<MetricsPort> metrics_port_;
  std::string metrics_address_;
  std::jthread timekeeper_;
  std::jthread auditor_;
};

}  // namespace mxq::server
