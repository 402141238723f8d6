#include "mxq/engine/devices/gpu_device.h"

#include <algorithm>
#include <string>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/engine/devices/job_queue.h"
#include "mxq/kernels/gpu/launch.h"

namespace mxq::gpu {
namespace {

class GpuDevice final : public Device {
 public:
  GpuDevice(int index, DeviceInfo info, Codecs codecs)
      : index_(index), info_(std::move(info)), queue_(index, std::move(codecs)) {}

  absl::Status Start() { return queue_.Start(); }

  DeviceInfo info() const override { return info_; }
  bool uses_host_memory() const override { return false; }
  bool computes_on_pinned_memory() const override { return kAtomicsReachPinnedMemory; }

  int64_t FreeBytes() const override {
    size_t free = 0;
    size_t total = 0;
    const bool known = Select(index_).ok() && MXQ_GPU(MemGetInfo)(&free, &total) == kSuccess;
    return known ? static_cast<int64_t>(free) : 0;
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    return AllocateWith(MXQ_GPU(Malloc), MXQ_GPU(Free), bytes, "GPU");
  }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    return AllocateWith(gpu::AllocatePinned, FreePinned, bytes, "pinned");
  }

  void Submit(Job job, Done done) override { queue_.Submit(job, std::move(done)); }

 private:
  absl::StatusOr<Memory> AllocateWith(Error (*allocate)(void**, size_t), Error (*free)(void*),
                                      int64_t bytes, const char* kind) const {
    MXQ_RETURN_IF_ERROR(Select(index_));
    void* memory = nullptr;
    const std::string what = absl::StrFormat("cannot allocate %d bytes of %s memory", bytes, kind);
    MXQ_RETURN_IF_ERROR(ToStatus(allocate(&memory, std::max<int64_t>(bytes, 1)), what.c_str()));
    return Memory(static_cast<std::byte*>(memory), free);
  }

  const int index_;
  const DeviceInfo info_;
  JobQueue queue_;
};

absl::Status CheckPresent(int index) {
  int count = 0;
  const Error error = MXQ_GPU(GetDeviceCount)(&count);
  if (MeansNoDevice(error)) return absl::NotFoundError("no GPU or no driver was found");
  MXQ_RETURN_IF_ERROR(ToStatus(error, "cannot list GPUs"));
  if (index < count) return absl::OkStatus();
  return absl::NotFoundError(absl::StrFormat("the GPUs here are numbered 0 to %d", count - 1));
}

absl::StatusOr<std::unique_ptr<Device>> Open(int index, const std::string& name) {
  MXQ_RETURN_IF_ERROR(CheckPresent(index));
  Properties properties;
  MXQ_RETURN_IF_ERROR(
      ToStatus(MXQ_GPU(GetDeviceProperties)(&properties, index), "cannot query the GPU"));
  MXQ_RETURN_IF_ERROR(Select(index));
  absl::StatusOr<Codecs> codecs = Codecs::Choose();
  // This is the first kernel, so a build for other architectures fails here.
  MXQ_RETURN_IF_ERROR(WithContext(codecs.status(), "architecture " + ArchitectureOf(properties)));
  DeviceInfo info = {.name = name,
                     .description = properties.name,
                     .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                     .warning = codecs->warning()};
  auto device = std::make_unique<GpuDevice>(index, std::move(info), *std::move(codecs));
  MXQ_RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int index) {
  const std::string name = absl::StrFormat("%s:%d", MXQ_GPU_PLATFORM, index);
  return WithContext(Open(index, name), "device " + name + " is not available");
}

}  // namespace mxq::gpu
