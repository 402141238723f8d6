// The load of tests/soak/test_soak.py, for a server on loopback. Prints a line "METHOD MISHAP CODE
// COUNT" for each way in which calls ended, and stops at the first wrong reply.

#include <atomic>
#include <cstdint>
#include <iostream>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "mxq/proto/tuning.h"
#include "mxq/tests/soak/scenarios.h"

ABSL_FLAG(int, port, 0, "The server's port on 127.0.0.1");
ABSL_FLAG(int64_t, calls, 10'000, "The least number of calls, of all clients together");
ABSL_FLAG(int, clients, 64, "Each has a thread and a connection");
ABSL_FLAG(uint64_t, seed, 0, "For the clients' choices");

namespace mxq::soak {
namespace {

class Load {
 public:
  absl::StatusOr<Tally> Run() && {
    std::vector<std::jthread> clients(absl::GetFlag(FLAGS_clients));
    for (size_t i = 0; i < clients.size(); ++i) clients[i] = std::jthread(&Load::Play, this, i);
    clients.clear();
    MXQ_RETURN_IF_ERROR(finding_);
    return tally_;
  }

 private:
  void Play(int index) {
    Caller caller(absl::GetFlag(FLAGS_port), index, absl::GetFlag(FLAGS_seed));
    absl::Status status;
    while (status.ok() && calls_left_ > 0) {
      const int64_t before = caller.calls();
      status = PlayAnyScenario(caller, cases_.Pick(caller.random()));
      calls_left_ -= caller.calls() - before;
    }
    calls_left_ = 0;
    const std::lock_guard lock(mutex_);
    finding_.Update(status);
    for (const auto& [ending, count] : caller.tally()) tally_[ending] += count;
  }

  const Cases cases_;
  std::atomic<int64_t> calls_left_ = absl::GetFlag(FLAGS_calls);
  std::mutex mutex_;
  absl::Status finding_;
  Tally tally_;
};

}  // namespace
}  // namespace mxq::soak

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  mxq::TuneProcess();
  const absl::StatusOr<mxq::soak::Tally> tally = mxq::soak::Load().Run();
  if (!tally.ok()) {
    std::cerr << tally.status().message() << '\n';
    return 1;
  }
  for (const auto& [ending, count] : *tally) std::cout << ending << ' ' << count << '\n';
}
