#include "mxq/client/cli/bench.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <iostream>
#include <memory>
#include <vector>

#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/client/cli/bench_workload.h"
#include "mxq/client/cli/units.h"

namespace mxq::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Timings {
  double seconds = 0;
  std::vector<double> latencies;  // Sorted, and never empty.

  double Percentile(double fraction) const {
    return latencies[static_cast<size_t>(std::ceil(fraction * std::ssize(latencies))) - 1];
  }
};

absl::StatusOr<std::vector<double>> CallUntil(Caller* caller, Clock::time_point end) {
  std::vector<double> latencies;
  do {
    MXQ_RETURN_IF_ERROR(caller->Prepare());
    const Clock::time_point start = Clock::now();
    MXQ_RETURN_IF_ERROR(caller->Call());
    latencies.push_back(SecondsSince(start));
  } while (Clock::now() < end);
  return latencies;
}

// Every caller calls for `duration`, and at least once. Then its last results are checked.
absl::StatusOr<Timings> Time(const std::vector<std::unique_ptr<Caller>>& callers,
                             Seconds duration) {
  const Clock::time_point start = Clock::now();
  const auto end = start + std::chrono::duration_cast<Clock::duration>(duration);
  std::vector<std::future<absl::StatusOr<std::vector<double>>>> threads;
  threads.reserve(callers.size());
  for (const auto& caller : callers) {
    threads.push_back(std::async(std::launch::async, CallUntil, caller.get(), end));
  }
  Timings timings;
  for (auto& thread : threads) {
    MXQ_ASSIGN_OR_RETURN(const std::vector<double> latencies, thread.get());
    timings.latencies.insert(timings.latencies.end(), latencies.begin(), latencies.end());
  }
  timings.seconds = SecondsSince(start);
  std::ranges::sort(timings.latencies);
  for (const auto& caller : callers) MXQ_RETURN_IF_ERROR(caller->Check());
  return timings;
}

void Print(const BenchFlags& flags, const Workload& workload, const Timings& timings, bool json) {
  const char* mode = NameOf(flags.mode);
  const double rate = std::ssize(timings.latencies) / timings.seconds;
  if (json) {
    const Json result = {{"mode", mode},
                         {"input_bytes", workload.input_bytes},
                         {"output_bytes", workload.output_bytes},
                         {"concurrency", flags.concurrency},
                         {"calls", timings.latencies.size()},
                         {"seconds", timings.seconds},
                         {"input_bytes_per_second", rate * workload.input_bytes},
                         {"output_bytes_per_second", rate * workload.output_bytes},
                         {"p50_seconds", timings.Percentile(0.5)},
                         {"p99_seconds", timings.Percentile(0.99)}};
    std::cout << Dump(result, /*indent=*/2) << '\n';
    return;
  }
  std::cout << absl::StrFormat(
      "%s: %s of %s in %.2f s, %d at a time\n"
      "throughput  %.2f GB/s in, %.2f GB/s out, %.1f calls/s\n"
      "latency     p50 %.3f ms, p99 %.3f ms\n",
      mode, CountText(timings.latencies.size(), "call"), SizeText(workload.input_bytes),
      timings.seconds, flags.concurrency, rate * workload.input_bytes / 1e9,
      rate * workload.output_bytes / 1e9, rate, timings.Percentile(0.5) * 1e3,
      timings.Percentile(0.99) * 1e3);
}

}  // namespace

absl::Status Bench(const Call& call, const BenchFlags& flags) {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(call.engine, *call.console));
  MXQ_ASSIGN_OR_RETURN(const Workload workload, NewWorkload(flags, *client));
  std::vector<std::unique_ptr<Caller>> callers(flags.concurrency);
  for (std::unique_ptr<Caller>& caller : callers) {
    MXQ_ASSIGN_OR_RETURN(caller, workload.new_caller());
  }
  // Connections open, and their windows grow.
  MXQ_RETURN_IF_ERROR(Time(callers, Seconds(std::min(flags.seconds / 4, 1.0))).status());
  MXQ_ASSIGN_OR_RETURN(const Timings timings, Time(callers, Seconds(flags.seconds)));
  Print(flags, workload, timings, call.json);
  return absl::OkStatus();
}

}  // namespace mxq::cli
