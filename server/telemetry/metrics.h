// The series that calls add to. docs/operations.md lists them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mxq/engine/devices/device.h"
#include "mxq/server/telemetry/method.h"

namespace prometheus {
class Collectable;
}

namespace mxq::server {

// Every series exists from the start, at zero, and no label is a client's choice. Thread-safe.
class Metrics {
 public:
  // A device is known by its index in `devices`.
  explicit Metrics(const std::vector<std::string>& devices);
  ~Metrics();

  std::shared_ptr<prometheus::Collectable> collectable() const;
  double moved_bytes() const;  // In and out, on all devices.

  void AddRequest(Method method, absl::StatusCode code, double seconds);
  void AddUnauthenticatedRequest(Method method);  // It never ran, and so has no latency.
  void AddOversizedRequest();
  // `format` counts only for a method that has one.
  void AddInputBytes(Method method, Format format, int device, int64_t bytes);
  void AddOutputBytes(Method method, Format format, int device, int64_t bytes);
  void AddWork(int device, const StageSeconds& seconds, const Statistics& statistics);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace mxq::server
