#include "mxq/engine/devices/open_device.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_split.h"
#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/engine/devices/cpu_device.h"

#ifdef MXQ_GPU_PLATFORM
#include "mxq/engine/devices/gpu_device.h"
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

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenEveryGpu() {
  std::vector<std::unique_ptr<Device>> gpus;
#ifdef MXQ_GPU_PLATFORM
  while (true) {
    absl::StatusOr<std::unique_ptr<Device>> gpu = gpu::OpenDevice(std::ssize(gpus));
    if (absl::IsNotFound(gpu.status())) break;
    MXQ_ASSIGN_OR_RETURN(gpus.emplace_back(), std::move(gpu));
  }
#endif
  if (gpus.empty()) return absl::NotFoundError("\"all\" means every GPU, and none is available");
  return gpus;
}

bool NamesCpu(std::string_view name) {
  return name == "cpu" || (name.starts_with("cpu:") && ParseIndex(name.substr(4)));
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

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(std::string_view names) {
  if (names == "all") return OpenEveryGpu();
  const std::vector<std::string> list = absl::StrSplit(std::string(names), ',');
  const int cpus = std::ranges::count_if(list, NamesCpu);
  std::vector<std::unique_ptr<Device>> devices;
  std::set<std::string> taken;
  for (std::string name : list) {
    if (name == "cpu" && cpus > 1) name += ":" + std::to_string(devices.size());
    if (NamesCpu(name)) {
      devices.push_back(cpu::OpenDevice(std::max(1, UsableCores() / cpus), name));
    } else {
      MXQ_ASSIGN_OR_RETURN(devices.emplace_back(), OpenDevice(name));
    }
    name = devices.back()->info().name;
    if (!taken.insert(name).second) return InvalidArgument("device %s is named twice", name);
  }
  return devices;
}

}  // namespace mxq
