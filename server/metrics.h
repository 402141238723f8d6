// The server's Prometheus series. docs/server.md lists them.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/kernels/device.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::server {

enum class Method : uint8_t {
  kQuantize,
  kDequantize,
  kStreamQuantize,
  kStreamDequantize,
  kGetServerInfo,
};

inline constexpr std::array kMethodNames = {"Quantize", "Dequantize", "StreamQuantize",
                                            "StreamDequantize", "GetServerInfo"};

// Every series exists from the start, at zero, and no label is a client's choice. Thread-safe.
class Metrics {
 public:
  explicit Metrics(const std::string& device);
  ~Metrics();

  // Serves /metrics at `address`, which is HOST:PORT, for this object's life. Returns the port.
  absl::StatusOr<int> Expose(const std::string& address);

  void RequestBegan();
  void RequestEnded(Method method, absl::StatusCode code, double seconds);
  void AddInputBytes(Operation operation, int64_t bytes);
  void AddOutputBytes(Operation operation, int64_t bytes);
  void AddWork(const StageSeconds& seconds, const Statistics& statistics);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

// Counts one request as in flight until it ends.
class RequestTimer {
 public:
  RequestTimer(Metrics& metrics, Method method) : metrics_(metrics), method_(method) {
    metrics_.RequestBegan();
  }

  void End(absl::StatusCode code) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    metrics_.RequestEnded(method_, code, elapsed.count());
  }

 private:
  Metrics& metrics_;
  const Method method_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace mxq::server
