#include "mxq/server/net/metrics_port.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <unistd.h>

#include <ctime>
#include <exception>
#include <fstream>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/info.h"

namespace mxq::server {
namespace {

// Sets gauges in the registry of one scrape.
struct Readings {
  prometheus::Registry& registry;
  prometheus::Labels labels;

  void Set(const char* name, const char* help, double value) const {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(value);
  }
};

void ReadDevice(const Backend& backend, int device, const Readings& gauges) {
  const Engine& engine = backend.devices.engine(device);
  const StagingPool::Usage staging = engine.staging().usage();
  const ResidentPool& pool = backend.tensors.pool(device);
  const ResidentPool::Usage resident = pool.usage();
  gauges.Set("mxq_requests_in_flight", "Calls on the device, queued ones included.",
             backend.devices.calls_on(device));
  gauges.Set("mxq_requests_queued", "Calls that wait for staging memory.", staging.waiting_calls);
  gauges.Set("mxq_requests_queued_limit", "The most calls that may wait for staging memory.",
             engine.options().max_waiting_calls);
  gauges.Set("mxq_staging_bytes", "Staging memory that calls hold.", staging.taken_bytes);
  gauges.Set("mxq_staging_limit_bytes", "All staging memory.", engine.staging().capacity());
  gauges.Set("mxq_resident_tensors", "Resident tensors that hold memory.", resident.tensors);
  gauges.Set("mxq_resident_bytes", "Memory that resident tensors hold.", resident.taken_bytes);
  gauges.Set("mxq_resident_limit_bytes", "All memory for resident tensors.", pool.capacity());
  gauges.Set("mxq_device_bytes", "Device memory that calls and resident tensors hold.",
             staging.taken_bytes + resident.taken_bytes);
  gauges.Set("mxq_device_limit_bytes", "Device memory that the server has set aside.",
             engine.staging().capacity() + pool.capacity());
}

// Under the names that every Prometheus client library uses.
void ReadProcess(double start_time, const Readings& gauges) {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  gauges.Set("process_resident_memory_bytes", "Resident memory size in bytes.",
             resident_pages * sysconf(_SC_PAGESIZE));
  gauges.Set("process_start_time_seconds", "Start time of the process since the Unix epoch.",
             start_time);
  prometheus::BuildCounter()
      .Name("process_cpu_seconds_total")
      .Help("User and system CPU time spent, in seconds.")
      .Register(gauges.registry)
      .Add({})
      .Increment(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
}

class Gauges final : public prometheus::Collectable {
 public:
  explicit Gauges(const Backend& backend) : backend_(backend) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    prometheus::Registry registry;
    for (int device = 0; device < backend_.devices.size(); ++device) {
      ReadDevice(backend_, device, {registry, {{"device", backend_.devices.name(device)}}});
    }
    const Readings gauges = {registry};
    gauges.Set("mxq_streams_open", "Streaming calls that have not ended.",
               backend_.calls.open_streams());
    gauges.Set("mxq_streams_limit", "The most streaming calls that may be open.",
               backend_.calls.limits().max_streams);
    Readings{registry, {{"version", Version()}}}.Set("mxq_build_info",
                                                     "Always 1; the label has the version.", 1);
    ReadProcess(start_time_, gauges);
    return registry.Collect();
  }

 private:
  const Backend backend_;
  const double start_time_ = std::time(nullptr);
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Open(const std::string& address,
                                                               const Backend& backend) {
  try {
    return std::make_unique<MetricsPort>(address, backend);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrFormat(
        "cannot serve metrics on %s: the port is in use, or the host is not this machine's; "
        "--metrics-listen names another",
        Quoted(address)));
  }
}

MetricsPort::MetricsPort(const std::string& address, const Backend& backend)
    : gauges_(std::make_shared<Gauges>(backend)),
      exposer_(std::make_unique<prometheus::Exposer>(address)) {
  exposer_->RegisterCollectable(backend.metrics.collectable());
  exposer_->RegisterCollectable(gauges_);
}

MetricsPort::~MetricsPort() = default;

int MetricsPort::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace mxq::server
