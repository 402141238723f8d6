#include "mxq/server/resources/tensor_store.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "mxq/base/random_name.h"
#include "mxq/base/status.h"
#include "mxq/kernels/plan/build_info.h"
#include "mxq/server/limits.h"

namespace mxq::server {
namespace {

absl::Status NotFound(const std::string& name) {
  return absl::NotFoundError(absl::StrFormat(
      "there is no resident tensor %s: it was deleted, has expired, or is on another server",
      Quoted(name.substr(0, 64))));
}

}  // namespace

absl::StatusOr<std::unique_ptr<TensorStore>> TensorStore::Create(const DevicePool& devices,
                                                                 std::optional<int64_t> bytes) {
  auto store = std::make_unique<TensorStore>(devices);
  for (int index = 0; index < devices.size(); ++index) {
    Device& device = *devices.engine(index).device();
    const int64_t eighth_mib = device.FreeBytes() / 8 >> 20;
    MXQ_ASSIGN_OR_RETURN(store->pools_.emplace_back(),
                         WithContext(ResidentPool::Create(device, bytes.value_or(eighth_mib << 20),
                                                          kMaxResidentTensors),
                                     "--resident-mib is too much for " + devices.name(index)));
  }
  return store;
}

int TensorStore::RoomiestDevice() const {
  const auto room = [](const auto& pool) { return pool->capacity() - pool->usage().taken_bytes; };
  return static_cast<int>(std::ranges::max_element(pools_, {}, room) - pools_.begin());
}

absl::StatusOr<ResidentTensor> TensorStore::Allocate(int device, int64_t bytes,
                                                     int64_t ttl_seconds) {
  if (bytes < 0) return InvalidArgument("size_bytes is %d; expected 0 or more", bytes);
  if (ttl_seconds < 0 || ttl_seconds > kMaxTtlSeconds) {
    return InvalidArgument("ttl_seconds is %d; expected 0 to %d", ttl_seconds, kMaxTtlSeconds);
  }
  absl::StatusOr<std::shared_ptr<std::byte>> memory = pools_[device]->Allocate(bytes);
  MXQ_RETURN_IF_ERROR(WithContext(
      memory.status(),
      absl::StrFormat("%s on %s (see --resident-mib)", kNoRoomForTensor, devices_.name(device))));
  return ResidentTensor{.info = {.name = RandomName(),
                                 .size_bytes = bytes,
                                 .device = devices_.name(device),
                                 .ttl_seconds = ttl_seconds > 0 ? ttl_seconds : kDefaultTtlSeconds},
                        .device = device,
                        .memory = *std::move(memory)};
}

absl::Status TensorStore::Publish(const ResidentTensor& tensor, const std::string& tag) {
  const std::lock_guard lock(mutex_);
  if (!tag.empty()) {
    Tag& held = tags_.at(tag);
    if (held.deleted) return absl::AbortedError("the tensors with this call's tag were deleted");
    held.names.insert(tensor.info.name);
  }
  Entry& entry = entries_[tensor.info.name] = {tensor, tag};
  entry.Renew();
  first_expiry_ = std::min(first_expiry_, entry.expiry);
  return absl::OkStatus();
}

absl::Status TensorStore::HoldTag(const std::string& tag) {
  if (std::ssize(tag) < kMinTagBytes || std::ssize(tag) > kMaxTagBytes) {
    return InvalidArgument("the call's tag has %d characters; expected %d to %d", tag.size(),
                           kMinTagBytes, kMaxTagBytes);
  }
  const std::lock_guard lock(mutex_);
  ++tags_[tag].holders;
  return absl::OkStatus();
}

void TensorStore::ReleaseTag(const std::string& tag) {
  const std::lock_guard lock(mutex_);
  Tag& held = tags_.at(tag);
  --held.holders;
  for (const std::string& name : held.names) entries_.at(name).Renew();
  ForgetIfUnused(tag);
}

absl::StatusOr<ResidentTensor> TensorStore::Use(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return NotFound(name);
  found->second.Renew();
  return found->second.tensor;
}

absl::Status TensorStore::Delete(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return NotFound(name);
  Erase(found);
  return absl::OkStatus();
}

void TensorStore::DeleteTagged(const std::string& tag) {
  if (std::ssize(tag) > kMaxTagBytes) return;
  const std::lock_guard lock(mutex_);
  Tag& held = tags_[tag];
  if (held.deleted) return;
  deleted_tags_.push_back(tag);
  held.deleted = true;
  ++held.holders;
  for (const std::string& name : std::exchange(held.names, {})) entries_.erase(name);
  if (std::ssize(deleted_tags_) <= kRememberedDeletedTags) return;
  --tags_.at(deleted_tags_.front()).holders;
  ForgetIfUnused(deleted_tags_.front());
  deleted_tags_.pop_front();
}

void TensorStore::DeleteExpired() {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  if (now < first_expiry_) return;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    if (!entry.tag.empty() && tags_.at(entry.tag).holders > 0) entry.Renew();
    next = entry.expiry <= now ? Erase(next) : std::next(next);
  }
  first_expiry_ = Clock::time_point::max();
  for (const auto& [name, entry] : entries_) first_expiry_ = std::min(first_expiry_, entry.expiry);
}

TensorStore::Entries::iterator TensorStore::Erase(Entries::iterator entry) {
  if (const std::string& tag = entry->second.tag; !tag.empty()) {
    tags_.at(tag).names.erase(entry->first);
    ForgetIfUnused(tag);
  }
  return entries_.erase(entry);
}

void TensorStore::ForgetIfUnused(const std::string& tag) {
  const auto found = tags_.find(tag);
  if (found->second.holders == 0 && found->second.names.empty()) tags_.erase(found);
}

}  // namespace mxq::server
