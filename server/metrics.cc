#include "mxq/server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <exception>
#include <optional>
#include <vector>

#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::server {
namespace {

using prometheus::Counter;

constexpr int kStatusCodes = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

// From a tiny unary call to a stream of many GiB.
prometheus::Histogram::BucketBoundaries DurationBuckets() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
          0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30,    120};
}

}  // namespace

// Looking a series up takes a lock, so each is kept.
struct Metrics::Series {
  struct OfMethod {
    std::array<Counter*, kStatusCodes> requests;
    prometheus::Histogram* duration;
  };
  struct OfOperation {
    Counter* input_bytes;
    Counter* output_bytes;
  };

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::vector<OfMethod> methods;
  std::vector<OfOperation> operations;
  std::vector<std::pair<double StageSeconds::*, Counter*>> stages;
  Counter* nonfinite_blocks = nullptr;
  prometheus::Gauge* in_flight = nullptr;
  std::optional<prometheus::Exposer> exposer;

  auto& Counters(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  auto& Gauges(const char* name, const char* help) const {
    return prometheus::BuildGauge().Name(name).Help(help).Register(*registry);
  }

  void AddRequests() {
    auto& requests = Counters("mxq_requests_total", "Calls that have ended, by gRPC status.");
    auto& durations = prometheus::BuildHistogram()
                          .Name("mxq_request_duration_seconds")
                          .Help("Time from a call's start to its status.")
                          .Register(*registry);
    for (const char* name : kMethodNames) {
      OfMethod& method = methods.emplace_back();
      method.duration = &durations.Add({{"method", name}}, DurationBuckets());
      for (int code = 0; code < kStatusCodes; ++code) {
        const std::string label = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
        method.requests[code] = &requests.Add({{"method", name}, {"code", label}});
      }
    }
  }

  void AddBytes(const std::string& device) {
    auto& input = Counters("mxq_input_bytes_total", "Tensor bytes received.");
    auto& output = Counters("mxq_output_bytes_total", "Tensor bytes sent.");
    for (const char* operation : {"quantize", "dequantize"}) {
      const prometheus::Labels labels = {{"operation", operation}, {"device", device}};
      operations.push_back({&input.Add(labels), &output.Add(labels)});
    }
  }

  void AddStages(const std::string& device) {
    auto& seconds = Counters("mxq_stage_seconds_total", "Time in each stage. Stages overlap.");
    for (const auto& [name, field] :
         {std::pair("queue", &StageSeconds::queue), std::pair("copy_in", &StageSeconds::copy_in),
          std::pair("kernel", &StageSeconds::kernel),
          std::pair("copy_out", &StageSeconds::copy_out)}) {
      stages.emplace_back(field, &seconds.Add({{"stage", name}, {"device", device}}));
    }
  }
};

Metrics::Metrics(const std::string& device) : series_(std::make_unique<Series>()) {
  Series& series = *series_;
  series.AddRequests();
  series.AddBytes(device);
  series.AddStages(device);
  series.nonfinite_blocks =
      &series.Counters("mxq_nonfinite_blocks_total", "Blocks that held a NaN or an Inf.").Add({});
  series.in_flight =
      &series.Gauges("mxq_requests_in_flight", "Calls that have begun and not ended.")
           .Add({{"device", device}});
  series.Gauges("mxq_build_info", "Always 1.").Add({{"version", Version()}}).Set(1);
}

Metrics::~Metrics() = default;

absl::StatusOr<int> Metrics::Expose(const std::string& address) {
  try {
    series_->exposer.emplace(address);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrFormat(
        "cannot serve metrics on %s: the port is in use, or the host is not this machine's",
        Quoted(address)));
  }
  series_->exposer->RegisterCollectable(series_->registry);
  return series_->exposer->GetListeningPorts().front();
}

void Metrics::RequestBegan() { series_->in_flight->Increment(); }

void Metrics::RequestEnded(Method method, absl::StatusCode code, double seconds) {
  const Series::OfMethod& series = series_->methods[static_cast<int>(method)];
  series.requests[static_cast<int>(code)]->Increment();
  series.duration->Observe(seconds);
  series_->in_flight->Decrement();
}

void Metrics::AddInputBytes(Operation operation, int64_t bytes) {
  series_->operations[static_cast<int>(operation)].input_bytes->Increment(bytes);
}

void Metrics::AddOutputBytes(Operation operation, int64_t bytes) {
  series_->operations[static_cast<int>(operation)].output_bytes->Increment(bytes);
}

void Metrics::AddWork(const StageSeconds& seconds, const Statistics& statistics) {
  for (const auto& [field, counter] : series_->stages) counter->Increment(seconds.*field);
  series_->nonfinite_blocks->Increment(statistics.nonfinite_blocks());
}

}  // namespace mxq::server
