// What `convert` reads beside a model. The input is these, with zero bytes between them, and each
// may be empty: a table of families, a --layer-format, the metadata of statistics with "@" for the
// model's fingerprint, their tensors, and the last bytes of those.

#include <algorithm>
#include <fstream>
#include <string>

#include "absl/strings/str_replace.h"
#include "mxq/checkpoint/convert/calibration.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/files.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

using checkpoint::Path;

constexpr char kConfig[] = R"({"model_type": "qwen3_moe", "hidden_size": 32})";
constexpr char kTensors[] =
    "layers.0.self_attn.q_proj.weight BF16 4 32\n"
    "layers.0.self_attn.k_proj.weight BF16 2 32\n"
    "layers.0.mlp.experts.gate_up_proj BF16 2 64 32\n"
    "layers.0.mlp.experts.down_proj BF16 2 32 32";

bool PutStatistics(const Path& path, const Path& model, std::string_view input) {
  const std::string fingerprint =
      Must(FingerprintOf(Must(GatherTensors(Must(checkpoint::OpenModelFolder(model))))));
  const std::string mark =
      absl::StrReplaceAll(std::string(TakeUntil('\0', input)), {{"@", fingerprint}});
  if (!PutTensors(path, TensorsOf(TakeUntil('\0', input)), {{checkpoint::kCalibrationKey, mark}}))
    return false;
  const checkpoint::Safetensors empty = Must(checkpoint::OpenSafetensors(path));
  const int64_t bytes = std::min(std::ssize(input), empty.file->size() - empty.data_start);
  std::fstream(path).seekp(-bytes, std::ios::end) << input.substr(0, bytes);
  return true;
}

}  // namespace

void FuzzOptions(std::string_view input) {
  const Path& folder = EmptyFolder();
  const Path model = folder / "model";
  std::filesystem::create_directory(model);
  Put(model / checkpoint::kConfigName, kConfig);
  MXQ_REQUIRE(PutTensors(model / checkpoint::kLoneShardName, TensorsOf(kTensors), {}));

  const size_t choice = input.size();
  checkpoint::ConvertOptions options = {
      .wishes = {.weights_only = choice % 3 == 0,
                 .format = choice % 2 == 0 ? Format::kNvfp4 : Format::kMxfp4}};
  if (const std::string_view table = TakeUntil('\0', input); !table.empty())
    options.table = Put(folder / "table.json", table);
  if (const std::string text(TakeUntil('\0', input)); !text.empty()) {
    const auto format = checkpoint::LayerFormat::Parse(text);
    if (!Accepted(format)) return;
    options.choices.formats = {*format};
  }
  if (!input.empty()) {
    options.calibration = folder / "statistics";
    if (choice % 5 < 2) options.bits = 6;
    if (!PutStatistics(*options.calibration, model, input)) return;
  }

  auto conversion = checkpoint::PlanConversion(model, folder / "out", options);
  if (!Accepted(conversion)) return;
  MXQ_REQUIRE(Must(checkpoint::ParseModelConfig(conversion->config_text)).dialect ==
              conversion->dialect);
  MXQ_REQUIRE(std::ranges::all_of(conversion->warnings, IsPlainLine));
  MXQ_REQUIRE(!options.bits || conversion->bits <= *options.bits + 0.01);
  for (auto& [name, plan] : conversion->shards) Accepted(CarryOut(plan, folder / "out"));
}

}  // namespace mxq::fuzz
