// Tensors that stay in device memory between calls.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/memory/resident_pool.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/server/resources/device_pool.h"
#include "mxq/server/resources/meaning.h"

namespace mxq::server {

// Copies share the memory, which is free when the last of them has gone.
struct ResidentTensor {
  TensorInfo info;
  int device = 0;
  std::shared_ptr<std::byte> memory;
  std::optional<Meaning> meaning;  // If a call made the tensor, and not an upload.
};

// Thread-safe.
class TensorStore {
 public:
  // Sets `bytes` aside on each device; by default, an eighth of its free memory.
  static absl::StatusOr<std::unique_ptr<TensorStore>> Create(const DevicePool& devices,
                                                             std::optional<int64_t> bytes);

  explicit TensorStore(const DevicePool& devices) : devices_(devices) {}

  ResidentPool& pool(int device) const { return *pools_[device]; }
  int RoomiestDevice() const;

  // A tensor that holds someone else's old bytes, and so cannot be found until it has been filled
  // and published. A `ttl_seconds` of zero is the default.
  absl::StatusOr<ResidentTensor> Allocate(int device, int64_t bytes, int64_t ttl_seconds);
  // `tag` is empty, or is held. ABORTED if it has been deleted meanwhile.
  absl::Status Publish(const ResidentTensor& tensor, const std::string& tag = "");

  // A call holds its tag while it runs, and no tensor with that tag expires meanwhile.
  absl::Status HoldTag(const std::string& tag);
  void ReleaseTag(const std::string& tag);

  // Starts the tensor's time to live again.
  absl::StatusOr<ResidentTensor> Use(const std::string& name);

  absl::Status Delete(const std::string& name);

  // It may overtake the call that it is meant for, so the latest such tags stay deleted.
  void DeleteTagged(const std::string& tag);

  void DeleteExpired();

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    ResidentTensor tensor;
    std::string tag;
    Clock::time_point expiry;

    void Renew() { expiry = Clock::now() + std::chrono::seconds(tensor.info.ttl_seconds); }
  };

  struct Tag {
    int holders = 0;
    bool deleted = false;
    std::unordered_set<std::string> names;
  };

  using Entries = std::unordered_map<std::string, Entry>;

  Entries::iterator Erase(Entries::iterator entry);
  void ForgetIfUnused(const std::string& tag);

  const DevicePool& devices_;
  std::vector<std::shared_ptr<ResidentPool>> pools_;

  std::mutex mutex_;
  Entries entries_;
  std::unordered_map<std::string, Tag> tags_;                  // Those with a holder or a tensor.
  std::deque<std::string> deleted_tags_;                       // Each counts as a holder.
  Clock::time_point first_expiry_ = Clock::time_point::max();  // No entry's is earlier.
};

}  // namespace mxq::server
