#include "mxq/kernels/gpu/codecs.h"

#include <array>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/launch.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::gpu {
namespace {

using Comparisons = std::array<Comparison, EnumNames<Element>::kNames.size()>;

// The integer codec is the standard for the instructions, so it has known answers of its own.
constexpr std::array<uint64_t, Comparisons().size()> kIntegerChecksums = {
    0x6B92939F600CFA72, 0x20E79BBE28E04D4C, 0x04699FAAD50FBFA8, 0x4634474544C2A500};

absl::StatusOr<bool> IntegersAreForced() {
  const char* value = std::getenv("MXQ_GPU_CODEC");
  const std::string_view choice = value != nullptr ? value : "";
  if (choice.empty() || choice == "auto" || choice == "integer") return choice == "integer";
  return InvalidArgument("MXQ_GPU_CODEC is %s; expected auto or integer", Quoted(choice));
}

Error CompareAll(Comparisons& results) {
  void* memory = nullptr;
  Error error = MXQ_GPU(Malloc)(&memory, sizeof(results));
  if (error != kSuccess) return error;
  const std::unique_ptr<void, Error (*)(void*)> owner(memory, MXQ_GPU(Free));
  error = MXQ_GPU(Memset)(memory, 0, sizeof(results));
  for (size_t i = 0; i < results.size() && error == kSuccess; ++i) {
    error = CompareCodecs({FormatOf(static_cast<Element>(i)), static_cast<Comparison*>(memory) + i},
                          /*stream=*/nullptr);
  }
  if (error != kSuccess) return error;
  return MXQ_GPU(Memcpy)(results.data(), memory, sizeof(results), MXQ_GPU(MemcpyDeviceToHost));
}

}  // namespace

Codecs::Codecs() {
  for (const Element element : {Element::kE4M3, Element::kE5M2}) {
    hardware_[static_cast<int>(element)] = kOcpInstructionsAreTrusted;
  }
}

absl::StatusOr<Codecs> Codecs::Choose() {
  MXQ_ASSIGN_OR_RETURN(const bool forced, IntegersAreForced());
  Comparisons comparisons = {};
  MXQ_RETURN_IF_ERROR(ToStatus(CompareAll(comparisons), "cannot run a kernel"));

  Codecs codecs;
  std::vector<const char*> unused;
  for (size_t i = 0; i < comparisons.size(); ++i) {
    const char* name = NameOf(static_cast<Element>(i));
    const auto [checksum, has_instructions, differs] = comparisons[i];
    if (checksum != kIntegerChecksums[i]) {
      return absl::InternalError(
          absl::StrFormat("the integer codec gives wrong bytes for %s", name));
    }
    codecs.hardware_[i] = has_instructions && !differs && !forced;
    if (has_instructions && !codecs.hardware_[i]) unused.push_back(name);
  }
  if (!unused.empty()) {
    codecs.warning_ = absl::StrFormat(
        "integer arithmetic converts %s, because %s", absl::StrJoin(unused, " and "),
        forced ? "MXQ_GPU_CODEC says so" : "the GPU's instructions failed their check");
  }
  return codecs;
}

}  // namespace mxq::gpu
