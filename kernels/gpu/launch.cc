#include "mxq/kernels/gpu/launch.h"

#include "mxq/base/status.h"
#include "mxq/kernels/gpu/arguments.h"

namespace mxq::gpu {
namespace {

bool HasValues(const Plan& plan) { return plan.bytes(Part::kValues) > 0; }

auto* QuantizerOf(const Plan& plan) {
  if (plan.format().has_float_scales()) return QuantizeFloatScaled;
  if (plan.format().is_fp4()) return plan.has_free_blocks() ? QuantizeFp4Strips : QuantizeFp4Tiles;
  return plan.plain() ? QuantizeBlocks : QuantizeTiles;
}

auto* DequantizerOf(const Plan& plan) {
  if (plan.encoding().format != Format::kMxfp8) return DequantizeStrips;
  return plan.plain() ? DequantizeBlocks : DequantizeTiles;
}

Error FindMaxima(const Plan& plan, const QuantizeArguments& arguments, Stream stream) {
  const MaximaArguments groups = {arguments.maxima, static_cast<int>(plan.group_count())};
  Error error = ClearMaxima(groups, stream);
  if (error == kSuccess && HasValues(plan)) error = QuantizerOf(plan)(arguments, stream);
  if (error != kSuccess || plan.Writes(Part::kMaxima)) return error;
  return MakeTensorScales(groups, stream);
}

Error Quantize(const Plan& plan, const LaunchArguments& arguments, Stream stream) {
  Error error = kSuccess;
  if (plan.Writes(Part::kTensorScales) || plan.Writes(Part::kMaxima))
    error = FindMaxima(plan, arguments.ForFindingMaxima(), stream);
  if (error == kSuccess && plan.bytes(Part::kRowwiseScales) + plan.bytes(Part::kColwiseScales) > 0)
    error = QuantizerOf(plan)(arguments.ForQuantizing(), stream);
  if (error == kSuccess && plan.bytes(Part::kDbias) > 0)
    error = SumBands(arguments.ForSumming(Part::kDbias), stream);
  if (error == kSuccess && plan.bytes(Part::kRowWeightsGradient) > 0)
    error = SumGradientRuns(arguments.ForSumming(Part::kRowWeightsGradient), stream);
  return error;
}

Error Run(const Plan& plan, const LaunchArguments& arguments, Stream stream) {
  if (arguments.has_group_table()) {
    const Error error = PlaceGroups(arguments.ForPlacing(), plan.groups().data(), stream);
    if (error != kSuccess) return error;
  }
  if (plan.operation() == Operation::kQuantize) return Quantize(plan, arguments, stream);
  return HasValues(plan) ? DequantizerOf(plan)(arguments.ForDequantizing(), stream) : kSuccess;
}

}  // namespace

absl::Status Launch(const Plan& plan, const Buffers& buffers, Stream stream, const Codecs& codecs) {
  MXQ_RETURN_IF_ERROR(CheckBuffers(plan, buffers));
  return ToStatus(Run(plan, LaunchArguments(plan, buffers, codecs), stream),
                  "cannot launch a kernel");
}

absl::Status ToStatus(Error error, const char* what) {
  if (error == kSuccess) return absl::OkStatus();
  return {error == MXQ_GPU(ErrorMemoryAllocation) ? absl::StatusCode::kResourceExhausted
                                                  : absl::StatusCode::kInternal,
          absl::StrFormat("%s: %s", what, MXQ_GPU(GetErrorString)(error))};
}

}  // namespace mxq::gpu
