#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/engine/devices/cpu_device.h"
#include "mxq/tests/bench/bench.h"
#include "mxq/tests/harness/plain_form.h"

namespace mxq::bench {
namespace {

enum class Routing : uint8_t {
  kEven,    // Each token goes to any expert alike.
  kRagged,  // The rows are cut at random, which gives a few large groups and many small ones.
  kSkewed,  // The nth most popular expert gets a share of 1/n.
};

struct Mode {
  const char* name;
  Direction direction;
  ScaleLayout layout;
  Fusion fusion = {};
  Operation operation = Operation::kQuantize;
  bool report_errors = false;
  int groups = 1;
  Routing routing = Routing::kRagged;
  bool on_device = false;
  bool transposes = false;
  ScaleBlock block = ScaleBlock::k1x32;
  Format format = Format::kMxfp8;
  ScaleRule rule = ScaleRule::kOfFormat;
  TensorScales tensor_scales = TensorScales::kFound;
  bool column_weights = false;
};

using enum Direction;
using enum Format;
using enum ScaleLayout;
using enum TensorScales;

constexpr Fusion kDbias = {.dbias = true};
constexpr Fusion kDgelu = {.activation = Activation::kGelu, .backward = true, .dbias = true};

constexpr Fusion kSwiglu = {.activation = Activation::kSwiglu};
constexpr Fusion kDswiglu = {.activation = Activation::kSwiglu, .backward = true};

constexpr Mode Routed(const char* name, Routing routing, bool on_device = false,
                      bool transposes = false) {
  return {.name = name,
          .direction = kBoth,
          .layout = kSwizzled,
          .groups = 256,
          .routing = routing,
          .on_device = on_device,
          .transposes = transposes};
}

constexpr Mode In(Format format, Mode mode, TensorScales tensor_scales = TensorScales::kFound,
                  ScaleRule rule = ScaleRule::kOfFormat) {
  mode.format = format;
  mode.tensor_scales = tensor_scales;
  mode.rule = rule;
  return mode;
}

constexpr Mode Weighted(Format format, const char* name, TensorScales tensor_scales) {
  Mode mode = In(format, {name, kRowwise, kCompact}, tensor_scales, ScaleRule::kSearch);
  mode.column_weights = true;
  return mode;
}

constexpr Mode Decoding(const char* name) {
  return {name, kRowwise, kCompact, {}, Operation::kDequantize};
}

constexpr Mode kModes[] = {
    {"rowwise", kRowwise, kCompact},
    {"colwise", kColwise, kCompact},
    {"rowwise-swizzled", kRowwise, kSwizzled},
    {"colwise-swizzled", kColwise, kSwizzled},
    {"both", kBoth, kCompact},
    {"both-swizzled", kBoth, kSwizzled},
    {"both-gfx950", kBoth, kGfx950},
    {"dequantize-rowwise", kRowwise, kCompact, {}, Operation::kDequantize},
    {"dequantize-colwise", kColwise, kCompact, {}, Operation::kDequantize},
    {"dequantize-rowwise-swizzled", kRowwise, kSwizzled, {}, Operation::kDequantize},
    {"dequantize-colwise-swizzled", kColwise, kSwizzled, {}, Operation::kDequantize},
    {"rowwise-dbias", kRowwise, kCompact, kDbias},
    {"colwise-dbias", kColwise, kCompact, kDbias},
    {"both-swizzled-dbias", kBoth, kSwizzled, kDbias},
    {"both-swizzled-gelu", kBoth, kSwizzled, {.activation = Activation::kGelu}},
    {"both-swizzled-dbias-dgelu", kBoth, kSwizzled, kDgelu},
    {"rowwise-swizzled-swiglu", kRowwise, kSwizzled, kSwiglu},
    {"both-swizzled-swiglu", kBoth, kSwizzled, kSwiglu},
    {"both-swizzled-dswiglu", kBoth, kSwizzled, kDswiglu},
    {"both-swizzled-weighted-swiglu", kBoth, kSwizzled, {Activation::kSwiglu, false, false, true}},
    {"both-swizzled-weighted-dswiglu", kBoth, kSwizzled, {Activation::kSwiglu, true, false, true}},
    {"both-swizzled-oss", kBoth, kSwizzled, {Activation::kSwigluOss}},
    {"both-swizzled-doss", kBoth, kSwizzled, {Activation::kSwigluOss, true}},
    {.name = "both-swizzled-transposed",
     .direction = kBoth,
     .layout = kSwizzled,
     .transposes = true},
    {.name = "both-swizzled-32x32",
     .direction = kBoth,
     .layout = kSwizzled,
     .block = ScaleBlock::k32x32},
    Routed("both-swizzled-256-groups", Routing::kRagged),
    Routed("both-swizzled-256-even", Routing::kEven),
    Routed("both-swizzled-256-skewed", Routing::kSkewed),
    Routed("both-swizzled-256-on-device", Routing::kRagged, /*on_device=*/true),
    Routed("both-swizzled-256-transposed", Routing::kRagged, /*on_device=*/false,
           /*transposes=*/true),
    {.name = "rowwise-report", .direction = kRowwise, .layout = kCompact, .report_errors = true},
    {.name = "both-report", .direction = kBoth, .layout = kCompact, .report_errors = true},
    In(kMxfp4, {"mxfp4", kRowwise, kCompact}),
    In(kMxfp4, {"mxfp4-swizzled", kRowwise, kSwizzled}),
    In(kMxfp4, {"mxfp4-swizzled-swiglu", kRowwise, kSwizzled, kSwiglu}),
    In(kNvfp4, {"nvfp4-given", kRowwise, kCompact}, kGiven),
    In(kNvfp4, {"nvfp4-given-swizzled", kRowwise, kSwizzled}, kGiven),
    In(kNvfp4, {"nvfp4-found", kRowwise, kCompact}),
    In(kNvfp4, {"nvfp4-given-search", kRowwise, kCompact}, kGiven, ScaleRule::kSearch),
    Weighted(kNvfp4, "nvfp4-given-weighted", kGiven),
    Weighted(kMxfp4, "mxfp4-weighted", kFound),
    In(kFp8Channel, {"fp8-channel", kRowwise, kCompact}),
    In(kFp8Block, {"fp8-block", kRowwise, kCompact}),
    In(kMxfp4, Decoding("dequantize-mxfp4")),
    In(kNvfp4, Decoding("dequantize-nvfp4")),
    In(kFp8Channel, Decoding("dequantize-fp8-channel")),
    In(kFp8Block, Decoding("dequantize-fp8-block")),
};

std::vector<int64_t> Route(int64_t rows, int groups, Routing routing) {
  test::Random random(1);
  if (routing != Routing::kRagged) {
    std::vector<double> shares(groups, 1);
    for (int i = 0; i < groups && routing == Routing::kSkewed; ++i) shares[i] /= i + 1;
    std::ranges::shuffle(shares, random);
    std::discrete_distribution<int> expert(shares.begin(), shares.end());
    std::vector<int64_t> counts(groups);
    for (int64_t row = 0; row < rows; ++row) ++counts[expert(random)];
    return counts;
  }
  std::vector<int64_t> ends(groups, rows);
  for (int i = 1; i < groups; ++i) ends[i] = random() % (rows + 1);
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

}  // namespace

std::vector<std::string> ModeNames(bool only_mxfp8) {
  std::vector<std::string> names;
  for (const Mode& mode : kModes) {
    if (mode.format == kMxfp8 || !only_mxfp8) names.emplace_back(mode.name);
  }
  return names;
}

absl::StatusOr<Plan> PlanFor(const std::string& mode, int64_t rows, int64_t cols, Dtype dtype,
                             Element element) {
  const Mode* found = std::ranges::find(kModes, mode, &Mode::name);
  if (found == std::end(kModes)) {
    return InvalidArgument("unknown mode %s; expected one of %s", Quoted(mode),
                           absl::StrJoin(ModeNames(/*only_mxfp8=*/false), ", "));
  }
  Encoding encoding = {.shape = {rows, cols},
                       .element = element,
                       .direction = found->direction,
                       .scale_layout = found->layout,
                       .format = found->format,
                       .transpose_colwise = found->transposes};
  if (found->on_device) {
    encoding.device_groups = {found->groups};
  } else {
    encoding.group_rows = Route(rows, found->groups, found->routing);
  }
  if (found->operation == Operation::kDequantize) {
    return Plan::Create(DequantizeSpec{encoding, dtype});
  }
  return Plan::Create(QuantizeSpec{encoding, dtype, found->rule, found->fusion,
                                   found->report_errors, found->block, found->tensor_scales,
                                   found->column_weights});
}

absl::StatusOr<test::Parts> GaussianInputs(const Plan& plan) {
  MXQ_ASSIGN_OR_RETURN(const Plan quantize, Plan::Create(plan.spec()));
  test::Parts inputs;
  for (uint64_t seed = 1; const Part part : quantize.inputs()) {
    if (part == Part::kGroups) {
      inputs[part] = test::GroupsInput(plan.encoding().device_groups,
                                       Route(plan.rows(), plan.group_count(), Routing::kRagged));
    } else if (part == Part::kTensorScales) {
      inputs[part] = reference::EncodeValues(Dtype::kF32, {reference::TensorScaleOf(5.5)});
    } else if (part == Part::kColumnWeights) {
      std::vector weights =
          reference::DecodeValues(Dtype::kF32, test::Gaussian(Dtype::kF32, plan.cols(), seed++));
      for (double& weight : weights) weight = std::exp(2 * weight);
      inputs[part] = reference::EncodeValues(Dtype::kF32, weights);
    } else {
      const Dtype dtype = part == Part::kRowWeights ? Dtype::kF32 : quantize.spec().dtype;
      inputs[part] = test::Gaussian(dtype, quantize.bytes(part) / SizeOf(dtype), seed++);
    }
  }
  if (plan.operation() == Operation::kQuantize) return inputs;
  MXQ_ASSIGN_OR_RETURN(test::Result quantized,
                       test::GuardedRun(*cpu::OpenDevice(), quantize, inputs));
  return std::move(quantized.parts);
}

}  // namespace mxq::bench
