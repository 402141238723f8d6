#include "mxq/kernels/open_device.h"

#include <charconv>
#include <optional>

#include "mxq/kernels/cpu/cpu_device.h"
#include "mxq/kernels/plan/status.h"

#ifdef MXQ_GPU_PLATFORM
#include "mxq/kernels/gpu/gpu_device.h"
#endif

namespace mxq {
namespace {

std::optional<int> ParseIndex(std::string_view text) {
  int index = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error != std::errc() || end != text.data() + text.size() || index < 0) return std::nullopt;
  return index;
}

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(std::string_view platform, int index) {
#ifdef MXQ_GPU_PLATFORM
  if (platform == MXQ_GPU_PLATFORM) return gpu::OpenDevice(index);
#endif
  return absl::NotFoundError(absl::StrFormat(
      "device %s:%d is not available: this build has no %s back end", platform, index, platform));
}

absl::StatusOr<std::unique_ptr<Device>> OpenBest() {
#ifdef MXQ_GPU_PLATFORM
  absl::StatusOr<std::unique_ptr<Device>> gpu = gpu::OpenDevice(0);
  if (!absl::IsNotFound(gpu.status())) return gpu;
#endif
  return cpu::OpenDevice();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name) {
  if (name == "auto") return OpenBest();
  if (name == "cpu") return cpu::OpenDevice();
  if (const size_t colon = name.find(':'); colon != std::string_view::npos) {
    const std::string_view platform = name.substr(0, colon);
    const std::optional<int> index = ParseIndex(name.substr(colon + 1));
    if (index && (platform == "cuda" || platform == "hip")) return OpenGpu(platform, *index);
  }
  return InvalidArgument("unknown device %s; expected auto, cpu, cuda:N or hip:N", Quoted(name));
}

}  // namespace mxq
