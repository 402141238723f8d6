#include "mxq/server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <set>
#include <utility>

#include "mxq/kernels/plan/names.h"

namespace mxq::server {
namespace {

using prometheus::Counter;

constexpr int kStatusCodes = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

constexpr size_t kFormats = std::size(kBlockFormats);

constexpr std::array kStages = {
    std::pair("queue", &StageSeconds::queue), std::pair("copy_in", &StageSeconds::copy_in),
    std::pair("kernel", &StageSeconds::kernel), std::pair("copy_out", &StageSeconds::copy_out)};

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
  struct OfDevice {
    std::array<std::array<Counter*, kFormats>, kMethods.size()> input_bytes;
    std::array<std::array<Counter*, kFormats>, kMethods.size()> output_bytes;
    std::array<Counter*, kStages.size()> stage_seconds;
  };

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::vector<OfMethod> methods;
  std::vector<OfDevice> devices;
  std::set<const Counter*> byte_counts;
  Counter& nonfinite_blocks =
      Counters("mxq_nonfinite_blocks_total", "Blocks that held a NaN or an Inf.").Add({});
  Counter& oversized_requests =
      Counters("mxq_oversized_requests_total", "Requests refused as too much at once.").Add({});

  // The same family each time.
  prometheus::Family<Counter>& Counters(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  void AddMethod(const char* name) {
    auto& requests = Counters("mxq_requests_total", "Calls that have ended, by gRPC status.");
    auto& durations = prometheus::BuildHistogram()
                          .Name("mxq_request_duration_seconds")
                          .Help("Time from a call's start to its status.")
                          .Register(*registry);
    OfMethod& method = methods.emplace_back();
    method.duration = &durations.Add({{"method", name}}, DurationBuckets());
    for (int code = 0; code < kStatusCodes; ++code) {
      const std::string label = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
      method.requests[code] = &requests.Add({{"method", name}, {"code", label}});
    }
  }

  void AddDevice(const std::string& name) {
    auto& input = Counters("mxq_input_bytes_total", "Tensor bytes that operations took.");
    auto& output = Counters("mxq_output_bytes_total", "Tensor bytes that operations gave.");
    auto& seconds = Counters("mxq_stage_seconds_total", "Time in each stage. Stages overlap.");
    OfDevice& device = devices.emplace_back();
    for (size_t method = 0; method < kMethods.size(); ++method) {
      if (kMethods[method].operation == nullptr) continue;
      prometheus::Labels labels = {{"operation", kMethods[method].operation}, {"device", name}};
      for (size_t format = 0; format < kFormats; ++format) {
        if (kMethods[method].has_format) labels["format"] = NameOf(static_cast<Format>(format));
        byte_counts.insert(device.input_bytes[method][format] = &input.Add(labels));
        byte_counts.insert(device.output_bytes[method][format] = &output.Add(labels));
      }
    }
    for (size_t stage = 0; stage < kStages.size(); ++stage) {
      device.stage_seconds[stage] =
          &seconds.Add({{"stage", kStages[stage].first}, {"device", name}});
    }
  }
};

Metrics::Metrics(const std::vector<std::string>& devices) : series_(std::make_unique<Series>()) {
  for (const MethodTraits& method : kMethods) series_->AddMethod(method.name);
  for (const std::string& device : devices) series_->AddDevice(device);
}

Metrics::~Metrics() = default;

std::shared_ptr<prometheus::Collectable> Metrics::collectable() const { return series_->registry; }

double Metrics::moved_bytes() const {
  double bytes = 0;
  for (const Counter* count : series_->byte_counts) bytes += count->Value();
  return bytes;
}

void Metrics::AddRequest(Method method, absl::StatusCode code, double seconds) {
  const Series::OfMethod& series = series_->methods[static_cast<int>(method)];
  series.requests[static_cast<int>(code)]->Increment();
  // Refusals are quick, and would make a server look faster the fuller it is.
  if (code != absl::StatusCode::kResourceExhausted) series.duration->Observe(seconds);
}

void Metrics::AddUnauthenticatedRequest(Method method) {
  const Series::OfMethod& series = series_->methods[static_cast<int>(method)];
  series.requests[static_cast<int>(absl::StatusCode::kUnauthenticated)]->Increment();
}

void Metrics::AddOversizedRequest() { series_->oversized_requests.Increment(); }

void Metrics::AddInputBytes(Method method, Format format, int device, int64_t bytes) {
  series_->devices[device]
      .input_bytes[static_cast<int>(method)][static_cast<int>(format)]
      ->Increment(bytes);
}

void Metrics::AddOutputBytes(Method method, Format format, int device, int64_t bytes) {
  series_->devices[device]
      .output_bytes[static_cast<int>(method)][static_cast<int>(format)]
      ->Increment(bytes);
}

void Metrics::AddWork(int device, const StageSeconds& seconds, const Statistics& statistics) {
  for (size_t stage = 0; stage < kStages.size(); ++stage) {
    series_->devices[device].stage_seconds[stage]->Increment(seconds.*kStages[stage].second);
  }
  series_->nonfinite_blocks.Increment(statistics.nonfinite_blocks());
}

}  // namespace mxq::server
