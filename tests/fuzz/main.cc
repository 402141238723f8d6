// usage: fuzzer --TARGET [libFuzzer's arguments]

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "mxq/tests/fuzz/targets.h"

namespace {

using Target = void (*)(std::string_view input);

// libFuzzer leaves flags with two dashes alone.
constexpr std::pair<const char*, Target> kTargets[] = {
    {"--chunk", mxq::fuzz::FuzzChunk},     {"--manifest", mxq::fuzz::FuzzManifest},
    {"--model", mxq::fuzz::FuzzModel},     {"--options", mxq::fuzz::FuzzOptions},
    {"--payload", mxq::fuzz::FuzzPayload}, {"--safetensors", mxq::fuzz::FuzzSafetensors},
    {"--spec", mxq::fuzz::FuzzSpec},       {"--text", mxq::fuzz::FuzzText},
};

Target chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const auto& [flag, target] : kTargets) {
    if (*argc > 1 && std::string_view((*argv)[1]) == flag) chosen = target;
  }
  if (chosen != nullptr) return 0;
  std::fputs("fuzzer: the first argument must be one of", stderr);
  for (const auto& [flag, target] : kTargets) std::fprintf(stderr, " %s", flag);
  std::fputs("\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
