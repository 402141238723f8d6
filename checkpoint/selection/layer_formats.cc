#include "mxq/checkpoint/selection/layer_formats.h"

#include <algorithm>
#include <set>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/selection/fused_sets.h"

namespace mxq::checkpoint {
namespace {

struct Size {
  double values = 0;
  double bits = 0;
};

Size SizeIn(Format name, const Linear& linear) {
  const BlockFormat& format = BlockFormatOf(name);
  const int64_t rows = linear.shape.front();
  const int64_t cols = linear.shape.back();
  const auto values = static_cast<double>(rows * cols);
  const int64_t blocks = CeilDiv(rows, format.block.rows) * CeilDiv(cols, format.block.cols);
  const int of_tensor = format.has_tensor_scales() ? 32 : 0;
  return {values, values * format.element_bits +
                      static_cast<double>(blocks * format.scale_bits + of_tensor)};
}

Size TotalSize(std::span<const Linear> linears) {
  Size total;
  for (const Linear& linear : linears) {
    if (!linear.quantized()) continue;
    const Size size = SizeIn(linear.format, linear);
    total.values += size.values;
    total.bits += size.bits;
  }
  return total;
}

struct Offer {
  FusedSet set;
  double bits = 0;  // More than it has now.
  double gain = 0;
};

absl::StatusOr<Offer> OfferOf(FusedSet set, std::span<const Linear> linears,
                              const Sensitivity& sensitivity_of) {
  Offer offer = {std::move(set)};
  std::set<std::string> tensors;
  for (const size_t i : offer.set) {
    const Linear& linear = linears[i];
    offer.bits += SizeIn(kWideFormat, linear).bits - SizeIn(linear.format, linear).bits;
    if (!tensors.insert(linear.tensor).second) continue;
    MXQ_ASSIGN_OR_RETURN(const double sensitivity, sensitivity_of(linear.tensor));
    offer.gain += sensitivity;
  }
  return offer;
}

}  // namespace

absl::StatusOr<LayerFormat> LayerFormat::Parse(const std::string& text) {
  constexpr char kFlag[] = "--layer-format";
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) {
    return InvalidArgument("%s: expected REGEX=FORMAT, not %s", kFlag, Quoted(text));
  }
  MXQ_ASSIGN_OR_RETURN(const Format format,
                       WithContext(mxq::Parse<Format>(text.substr(equals + 1)), kFlag));
  MXQ_ASSIGN_OR_RETURN(Patterns layers, Patterns::Create(kFlag, {text.substr(0, equals)}));
  return LayerFormat{std::move(layers), format};
}

absl::Status AssignFormats(std::span<LayerFormat> formats, const Family& family,
                           std::span<Linear> linears, std::vector<std::string>& warnings) {
  if (formats.empty()) return absl::OkStatus();
  std::vector<const Linear*> followers;
  for (const FusedSet& set : FindFusedSets(linears, family, Bond::kFormat)) {
    const Linear* leader = nullptr;
    for (const size_t i : set) {
      Linear& linear = linears[i];
      const auto found = std::ranges::find_if(formats, [&](LayerFormat& each) {
        return each.layers.Match({linear.module, linear.module + ".weight", linear.tensor});
      });
      if (found == formats.end()) continue;
      if (leader != nullptr && leader->format != found->format) {
        return InvalidArgument("--layer-format gives %s to %s and %s to %s, but engines fuse those",
                               NameOf(leader->format), Quoted(leader->module),
                               NameOf(found->format), Quoted(linear.module));
      }
      linear.format = found->format;
      linear.is_format_fixed = true;
      leader = &linear;
    }
    if (leader == nullptr) continue;
    for (const size_t i : set) {
      if (linears[i].format != leader->format) followers.push_back(&linears[i]);
      linears[i].format = leader->format;
      linears[i].is_format_fixed = true;
    }
  }
  for (const LayerFormat& each : formats) {
    for (const std::string& unused : each.layers.Unused())
      warnings.push_back(unused + " that is left to quantize");
  }
  if (!followers.empty()) {
    warnings.push_back(absl::StrFormat(
        "more weights change their format than --layer-format asks: %d, such as %s, which is fused "
        "with one that does",
        followers.size(), Quoted(followers.front()->module)));
  }
  return absl::OkStatus();
}

double MeanBits(std::span<const Linear> linears) {
  const Size total = TotalSize(linears);
  return total.bits / total.values;
}

absl::Status FitBits(double bits, const Sensitivity& sensitivity_of, const Family& family,
                     std::span<Linear> linears) {
  constexpr double kPrecision = 0.01;  // So that 4.5 will do for NVFP4, tensor scales and all.
  const Size total = TotalSize(linears);
  if (const double least = total.bits / total.values; bits + kPrecision < least) {
    return InvalidArgument("--bits %g is too few; these layers take at least %.2f", bits, least);
  }
  std::vector<Offer> offers;
  for (FusedSet& set : FindFusedSets(linears, family, Bond::kFormat)) {
    if (std::ranges::any_of(set, [&](size_t i) { return linears[i].is_format_fixed; })) continue;
    MXQ_ASSIGN_OR_RETURN(offers.emplace_back(), OfferOf(std::move(set), linears, sensitivity_of));
  }
  std::erase_if(offers, [](const Offer& offer) { return offer.bits <= 0; });
  std::ranges::stable_sort(offers, std::greater(),
                           [](const Offer& each) { return each.gain / each.bits; });
  double spare = bits * total.values - total.bits;
  for (const Offer& offer : offers) {
    if (offer.bits > spare) continue;
    spare -= offer.bits;
    for (const size_t i : offer.set) linears[i].format = kWideFormat;
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
