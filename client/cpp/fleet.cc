#include "mxq/client/cpp/fleet.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/base/time.h"

namespace mxq {
namespace {

// One thread drives a stream, so with two, one can send while the other receives, or starts up.
constexpr int kStreamsPerConnection = 2;

constexpr std::chrono::milliseconds kFirstBackoff{50};
constexpr int kMaxDoublings = 6;
constexpr std::chrono::milliseconds kLookAgainAfter{20};
constexpr std::chrono::milliseconds kProbeEvery{500};
constexpr std::chrono::seconds kProbePatience{2};
constexpr std::chrono::seconds kLookUpEvery{5};
constexpr std::chrono::seconds kWarnEvery{30};

// So that clients which were refused together do not return together.
double Jitter() {
  thread_local std::minstd_rand random(std::random_device{}());
  return std::uniform_real_distribution(0.5, 1.0)(random);
}

}  // namespace

struct Fleet::Server {
  Endpoint endpoint;
  std::vector<std::shared_ptr<Connection>> connections;
  // Guarded by the fleet's mutex.
  std::vector<int> calls;  // On each connection.
  int setbacks = 0;        // In a row.
  bool down = false;
  Clock::time_point left_alone_until;
  Clock::time_point quiet_until;  // No warning before this.
};

// Requires the fleet's mutex.
Fleet::Lane::Lane(Fleet& fleet, std::shared_ptr<Server> server, size_t index)
    : fleet_(fleet), server_(std::move(server)), index_(index) {
  ++server_->calls[index_];
}

Fleet::Lane::~Lane() {
  const std::lock_guard lock(fleet_.mutex_);
  --server_->calls[index_];
}

const std::shared_ptr<Connection>& Fleet::Lane::connection() const {
  return server_->connections[index_];
}

void Fleet::Lane::ReportSetback(const absl::Status& status) const {
  std::unique_lock lock(fleet_.mutex_);
  const Clock::time_point now = Clock::now();
  server_->down = !absl::IsResourceExhausted(status);
  if (now < server_->left_alone_until) return;  // Another call has met the same one.
  const auto backoff =
      kFirstBackoff * (1 << std::min(server_->setbacks++, kMaxDoublings)) * Jitter();
  server_->left_alone_until = now + std::chrono::duration_cast<Clock::duration>(backoff);
  if (now < server_->quiet_until || !fleet_.options_.on_setback) return;
  server_->quiet_until = now + kWarnEvery;
  lock.unlock();
  fleet_.options_.on_setback(status);
}

void Fleet::Lane::ReportSuccess() const {
  const std::lock_guard lock(fleet_.mutex_);
  server_->setbacks = 0;
  server_->down = false;
}

Fleet::Fleet(RemoteOptions options, Dialing dialing)
    : options_(std::move(options)),
      dialing_(std::move(dialing)),
      resolver_(options_.servers),
      turn_(std::random_device{}()) {
  SetEndpoints(resolver_.Resolve());
  tender_ = std::jthread([this](const std::stop_token& stop) { Tend(stop); });
}

int Fleet::size() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(servers_.size());
}

int64_t Fleet::SpareStreams() const {
  const std::lock_guard lock(mutex_);
  int64_t spare = 0;
  for (const auto& server : servers_) {
    for (const int calls : server->calls) spare += std::max(0, kStreamsPerConnection - calls);
  }
  return spare;
}

absl::StatusOr<std::unique_ptr<Fleet::Lane>> Fleet::Take(const CallOptions& options) {
  for (;; Sleep(kLookAgainAfter, options.stop)) {
    MXQ_RETURN_IF_ERROR(options.Check());
    const std::lock_guard lock(mutex_);
    if (auto lane = TakeLeastBusy(std::numeric_limits<int>::max())) return lane;
  }
}

std::unique_ptr<Fleet::Lane> Fleet::TakeSpare() {
  const std::lock_guard lock(mutex_);
  return TakeLeastBusy(kStreamsPerConnection);
}

std::vector<std::unique_ptr<Fleet::Lane>> Fleet::TakeOneOfEachServer() {
  std::vector<std::unique_ptr<Lane>> lanes;
  const std::lock_guard lock(mutex_);
  lanes.reserve(servers_.size());
  const size_t index = rounds_++ % options_.connections;
  for (const auto& server : servers_) lanes.push_back(std::make_unique<Lane>(*this, server, index));
  return lanes;
}

std::unique_ptr<Fleet::Lane> Fleet::TakeLeastBusy(int too_busy) {
  const Clock::time_point now = Clock::now();
  const bool all_down = std::ranges::all_of(servers_, &Server::down);
  const std::shared_ptr<Server>* chosen = nullptr;
  int least = std::numeric_limits<int>::max();
  for (size_t step = 0; step < servers_.size(); ++step) {
    const std::shared_ptr<Server>& server = servers_[(turn_ + step) % servers_.size()];
    const int calls = std::reduce(server->calls.begin(), server->calls.end());
    if ((server->down && !all_down) || now < server->left_alone_until || calls >= least) continue;
    chosen = &server;
    least = calls;
  }
  if (chosen == nullptr) return nullptr;
  const std::vector<int>& calls = (*chosen)->calls;
  const auto idlest = std::ranges::min_element(calls);
  if (*idlest >= too_busy) return nullptr;
  turn_ = chosen - servers_.data() + 1;
  return std::make_unique<Lane>(*this, *chosen, idlest - calls.begin());
}

void Fleet::SetEndpoints(const std::vector<Endpoint>& endpoints) {
  std::vector<std::shared_ptr<Server>> servers;
  const std::lock_guard lock(mutex_);
  for (const Endpoint& endpoint : endpoints) {
    if (const auto known = std::ranges::find(servers_, endpoint, &Server::endpoint);
        known != servers_.end()) {
      servers.push_back(*known);
      continue;
    }
    Server& server = *servers.emplace_back(std::make_shared<Server>());
    server.endpoint = endpoint;
    server.calls.resize(options_.connections);
    for (int i = 0; i < options_.connections; ++i) {
      server.connections.push_back(std::make_shared<Connection>(endpoint, dialing_));
    }
  }
  servers_.swap(servers);
}

void Fleet::ProbeThoseDown(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<Server>> down;
  std::ranges::copy_if(servers_, std::back_inserter(down), &Server::down);
  for (const std::shared_ptr<Server>& server : down) {
    lock.unlock();
    const CallOptions patience = {CallOptions::Clock::now() + kProbePatience, stop};
    const bool answers = server->connections.front()->GetInfo(patience).ok();
    lock.lock();
    if (answers) server->down = false;
  }
}

void Fleet::Tend(const std::stop_token& stop) {
  Clock::time_point looked_up = Clock::now();
  while (Sleep(kProbeEvery, stop)) {
    ProbeThoseDown(stop);
    if (Clock::now() - looked_up < kLookUpEvery || stop.stop_requested()) continue;
    SetEndpoints(resolver_.Resolve());
    looked_up = Clock::now();
  }
}

}  // namespace mxq
