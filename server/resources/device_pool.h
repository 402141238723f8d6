// Sharing calls among a server's devices.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/engine.h"

namespace mxq::server {

// Devices are known by their index. Thread-safe.
class DevicePool {
 public:
  // A call's weight on its device, for as long as this lives.
  class Lease {
   public:
    Lease(DevicePool& pool, int device, int64_t weight)
        : pool_(pool), device_(device), weight_(weight) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { pool_.Release(device_, weight_); }

    int device() const { return device_; }

   private:
    DevicePool& pool_;
    const int device_;
    const int64_t weight_;
  };

  static constexpr int kLeastLoaded = -1;

  explicit DevicePool(std::vector<Engine> engines);

  int size() const { return static_cast<int>(engines_.size()); }
  const Engine& engine(int device) const { return engines_[device]; }
  const std::string& name(int device) const { return names_[device]; }
  const std::vector<std::string>& names() const { return names_; }
  int64_t calls_on(int device) const;

  // INVALID_ARGUMENT, listing the names, for one that is not among them.
  absl::StatusOr<int> Find(const std::string& name) const;

  // Puts a call that will move `bytes` on `device`, which may be kLeastLoaded.
  std::unique_ptr<Lease> Assign(int device, int64_t bytes);

 private:
  struct Load {
    int64_t calls = 0;
    int64_t weight = 0;
  };

  void Release(int device, int64_t weight);

  const std::vector<Engine> engines_;
  std::vector<std::string> names_;

  mutable std::mutex mutex_;
  std::vector<Load> loads_;
  int last_chosen_ = -1;
};

}  // namespace mxq::server
