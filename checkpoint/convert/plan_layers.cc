#include "mxq/checkpoint/convert/plan_layers.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

bool IsFp4(Format format) { return BlockFormatOf(format).is_fp4(); }

// Those that its layers have, or may yet get.
std::set<Format> PossibleFormats(std::span<const Linear> linears, const ConvertOptions& options) {
  std::set<Format> formats = FormatsOf(linears);
  if (formats.empty()) formats.insert(options.wishes.format);
  if (options.bits) formats.insert(kWideFormat);
  return formats;
}

// An error if the engine was asked for, or was the only one.
absl::Status Drop(InferenceEngine engine, const std::string& why, const Wishes& wishes,
                  Audience& audience) {
  const bool was_last = audience.engines.erase(engine) > 0 && audience.engines.empty();
  if (!was_last && !wishes.engines.contains(engine)) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(NameOf(engine), " ", why));
}

// These engines take each of the layers, but not the model as it has turned out.
absl::Status DropUnserved(const ModelConfig& config, const Wishes& wishes, Layers& layers) {
  if (const auto& name = layers.description.unclear_to_sglang) {
    const std::string why = absl::StrFormat(
        "cannot be told that %s stays, since that is part of a quantized module's name",
        Quoted(*name));
    MXQ_RETURN_IF_ERROR(Drop(InferenceEngine::kSglang, why, wishes, layers.audience));
  }
  if (!layers.are_mixed() || !config.has_encoder) return absl::OkStatus();
  return Drop(InferenceEngine::kTransformers,
              "decodes mixed formats only after this model's encoder has run; use one format",
              wishes, layers.audience);
}

absl::Status Widen(double bits, const Calibration& calibration, const Family& family,
                   Layers& layers) {
  const std::set<std::string>& untaken = layers.audience.untaken[kWideFormat];
  std::vector<const Linear*> narrow;
  for (Linear& linear : layers.linears) {
    if (!linear.quantized() || linear.is_format_fixed || !untaken.contains(linear.name.key))
      continue;
    linear.is_format_fixed = true;
    narrow.push_back(&linear);
  }
  if (!narrow.empty()) {
    layers.warnings.push_back(
        absl::StrFormat("weights that keep 4 bits, since an engine does not take them in %s with "
                        "these flags: %d, such as %s",
                        NameOf(kWideFormat), narrow.size(), Quoted(narrow.front()->module)));
  }
  return FitBits(bits, std::bind_front(&Calibration::SensitivityOf, &calibration), family,
                 layers.linears);
}

absl::Status Calibrate(const Calibration& calibration, const Family& family,
                       const ConvertOptions& options, Layers& layers) {
  if (options.bits) MXQ_RETURN_IF_ERROR(Widen(*options.bits, calibration, family, layers));
  if (!options.wishes.weights_only) {
    MXQ_ASSIGN_OR_RETURN(layers.input_scales, calibration.FindInputScales(layers.linears, family));
  }
  if (options.rule != ScaleRule::kOfFormat && options.rule != ScaleRule::kSearch) {
    layers.warnings.push_back(
        absl::StrFormat("--rule %s does not search, so the calibration does not weigh its scales",
                        NameOf(options.rule)));
  }
  const auto is_unreached = [&](const Linear& linear) {
    return linear.quantized() && IsFp4(linear.format) && !calibration.Covers(linear.tensor);
  };
  if (const auto count = std::ranges::count_if(layers.linears, is_unreached); count > 0) {
    layers.warnings.push_back(absl::StrFormat(
        "weights that the calibration's text did not reach, and that are searched without it: %d, "
        "such as %s",
        count, Quoted(std::ranges::find_if(layers.linears, is_unreached)->module)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOptions(const ConvertOptions& options) {
  const Format format = options.wishes.format;
  if (options.bits && !(IsFp4(format) && options.calibration)) {
    return InvalidArgument("--bits needs --calibration, and --format nvfp4 or mxfp4");
  }
  const bool has_fp4 =
      IsFp4(format) || std::ranges::any_of(options.choices.formats, IsFp4, &LayerFormat::format);
  if (options.calibration && !has_fp4) {
    return InvalidArgument("%s is not offered with --calibration, which is for nvfp4 and mxfp4",
                           NameOf(format));
  }
  return absl::OkStatus();
}

absl::StatusOr<Layers> PlanLayers(const ModelTensors& tensors, const ExpertSplits& splits,
                                  const ModelConfig& config, const FamilyTable& table,
                                  const Family& family, const ConvertOptions& options) {
  MXQ_RETURN_IF_ERROR(CheckOptions(options));
  Layers layers;
  if (options.calibration) {
    MXQ_ASSIGN_OR_RETURN(layers.calibration, Calibration::Open(*options.calibration, tensors));
  }
  Choices choices = options.choices;
  Wishes wishes = options.wishes;
  std::vector<std::string>& warnings = layers.warnings;
  MXQ_ASSIGN_OR_RETURN(layers.linears,
                       SelectLinears(tensors, splits, family, wishes.format, choices, warnings));

  const std::set<Format> formats = PossibleFormats(layers.linears, options);
  wishes.weights_only &=
      !std::ranges::all_of(formats, IsFp4);  // Every dialect can say that of FP4.
  absl::StatusOr<Audience> audience =
      ChooseAudience(table, family, wishes, formats, !splits.empty(), layers.linears);
  if (!audience.ok()) {
    warnings.insert(warnings.begin(), std::string(audience.status().message()));
    return absl::Status(audience.status().code(), absl::StrJoin(warnings, "; "));
  }
  layers.audience = *std::move(audience);

  if (layers.calibration)
    MXQ_RETURN_IF_ERROR(Calibrate(*layers.calibration, family, options, layers));
  layers.description = Describe(layers.audience, layers.linears, family,
                                {wishes.weights_only, !layers.input_scales.empty()});
  MXQ_RETURN_IF_ERROR(DropUnserved(config, wishes, layers));
  absl::c_copy(layers.description.warnings, std::back_inserter(warnings));
  absl::c_copy(layers.audience.warnings, std::back_inserter(warnings));
  if (formats.contains(Format::kNvfp4))
    layers.scales = ShareScales(layers.linears, tensors, family);
  return layers;
}

}  // namespace mxq::checkpoint
