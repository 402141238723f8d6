#include "mxq/server/resources/device_pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"

namespace mxq::server {

DevicePool::DevicePool(std::vector<Engine> engines)
    : engines_(std::move(engines)), loads_(engines_.size()) {
  for (const Engine& engine : engines_) names_.push_back(engine.info().name);
}

int64_t DevicePool::calls_on(int device) const {
  const std::lock_guard lock(mutex_);
  return loads_[device].calls;
}

absl::StatusOr<int> DevicePool::Find(const std::string& name) const {
  const auto found = std::ranges::find(names_, name);
  if (found != names_.end()) return static_cast<int>(found - names_.begin());
  return InvalidArgument("unknown device %s; this server has %s", Quoted(name.substr(0, 64)),
                         absl::StrJoin(names_, ", "));
}

std::unique_ptr<DevicePool::Lease> DevicePool::Assign(int device, int64_t bytes) {
  // A stream keeps only its slabs in flight, so a longer one loads its device no more.
  const EngineOptions& options = engines_.front().options();
  const int64_t weight =
      kTinyJobBytes + std::min(bytes, options.slabs_in_flight * options.slab_bytes);
  const std::lock_guard lock(mutex_);
  if (device == kLeastLoaded) {
    // Equally loaded devices take turns.
    device = (last_chosen_ + 1) % size();
    for (int step = 2; step <= size(); ++step) {
      const int other = (last_chosen_ + step) % size();
      if (loads_[other].weight < loads_[device].weight) device = other;
    }
    last_chosen_ = device;
  }
  loads_[device].calls += 1;
  loads_[device].weight += weight;
  return std::make_unique<Lease>(*this, device, weight);
}

void DevicePool::Release(int device, int64_t weight) {
  const std::lock_guard lock(mutex_);
  loads_[device].calls -= 1;
  loads_[device].weight -= weight;
}

}  // namespace mxq::server
