#include "mxq/kernels/gpu/launch.h"

#include <cstddef>
#include <cstdint>

#include "mxq/base/status.h"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

template <typename T>
T* InWorkspace(const Buffers& buffers, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(buffers.workspace) + offset);
}

bool IsAligned(Part part, const void* buffer) {
  const auto address = reinterpret_cast<uintptr_t>(buffer);
  if (IsData(part)) return address % kLaneValues == 0;
  return IsScales(part) || part == Part::kDbias || address % 16 == 0;
}

Matrix MatrixOf(const Plan& plan, const Buffers& buffers, const Codecs& codecs) {
  bool aligned = plan.cols() % kLaneValues == 0;
  for (const Part part : plan.inputs()) {
    aligned &=
        IsAligned(part, buffers.inputs[part]) && buffers.row_strides[part] % kLaneValues == 0;
  }
  for (const Part part : plan.outputs()) aligned &= IsAligned(part, buffers.outputs[part]);
  return {.rows = plan.rows(),
          .cols = plan.cols(),
          .rowwise_blocks = plan.rows() * CeilDiv(plan.cols(), kBlockSize),
          .format = FormatOf(plan.encoding().element),
          .dtype = plan.spec().dtype,
          .hardware_codec = codecs.InHardware(plan.encoding().element),
          .aligned = aligned};
}

Input InputOf(const Plan& plan, const Buffers& buffers, Part part) {
  return {buffers.inputs[part], static_cast<int32_t>(buffers.RowStride(plan, part) - plan.cols())};
}

GroupTables TablesOf(const Plan& plan, const Buffers& buffers) {
  if (plan.groups().size() <= 1) return {};
  return {.groups = InWorkspace<Group>(buffers, plan.workspace().groups),
          .group_of_band = InWorkspace<Group>(buffers, plan.workspace().band_groups)};
}

Bands BandsOf(const Plan& plan, const Buffers& buffers) {
  return {plan.bands(), plan.encoding().scale_layout, TablesOf(plan, buffers).group_of_band};
}

float* BandSumsOf(const Plan& plan, const Buffers& buffers) {
  return plan.spec().fusion.dbias ? static_cast<float*>(buffers.workspace) : nullptr;
}

QuantizedParts PartsOf(const Plan& plan, const Buffers& buffers, Part data, Part scales,
                       DirectionStatistics Statistics::* direction) {
  if (plan.bytes(data) == 0) return {};
  return {
      .data = static_cast<uint8_t*>(buffers.outputs[data]),
      .scales = static_cast<uint8_t*>(buffers.outputs[scales]),
      .statistics = buffers.statistics != nullptr ? &(buffers.statistics->*direction) : nullptr};
}

FusedStep StepOf(const Fusion& fusion) {
  if (fusion.activation == Activation::kNone) return FusedStep::kNone;
  return fusion.backward ? FusedStep::kBackward : FusedStep::kActivation;
}

Error Quantize(const Plan& plan, const Buffers& buffers, Stream stream, const Codecs& codecs) {
  const QuantizeSpec& spec = plan.spec();
  const QuantizeArguments arguments = {
      .matrix = MatrixOf(plan, buffers, codecs),
      .bands = BandsOf(plan, buffers),
      .formula = FormulaOf(spec.rule, spec.encoding.element),
      .activation = FormulaOf(spec.fusion.activation),
      .step = StepOf(spec.fusion),
      .report_errors = spec.report_errors,
      .values = InputOf(plan, buffers, Part::kValues),
      .activation_input = InputOf(plan, buffers, Part::kActivationInput),
      .rowwise =
          PartsOf(plan, buffers, Part::kRowwiseData, Part::kRowwiseScales, &Statistics::rowwise),
      .colwise =
          PartsOf(plan, buffers, Part::kColwiseData, Part::kColwiseScales, &Statistics::colwise),
      .band_sums = BandSumsOf(plan, buffers)};
  return plan.plain() ? QuantizeBlocks(arguments, stream) : QuantizeTiles(arguments, stream);
}

Error Dequantize(const Plan& plan, const Buffers& buffers, Stream stream, const Codecs& codecs) {
  const DequantizeArguments arguments = {
      .matrix = MatrixOf(plan, buffers, codecs),
      .bands = BandsOf(plan, buffers),
      .colwise = HasColwise(plan.encoding().direction),
      .data = InputOf(plan, buffers, plan.inputs()[0]),
      .scales = static_cast<const uint8_t*>(buffers.inputs[plan.inputs()[1]]),
      .values = buffers.outputs[Part::kValues]};
  return plan.plain() ? DequantizeBlocks(arguments, stream) : DequantizeTiles(arguments, stream);
}

Error FinishDbias(const Plan& plan, const Buffers& buffers, Stream stream) {
  return SumBands({.rows = plan.rows(),
                   .cols = plan.cols(),
                   .layout = plan.encoding().scale_layout,
                   .group_count = std::ssize(plan.groups()),
                   .groups = TablesOf(plan, buffers).groups,
                   .band_sums = BandSumsOf(plan, buffers),
                   .dbias = static_cast<float*>(buffers.outputs[Part::kDbias])},
                  stream);
}

}  // namespace

absl::Status Launch(const Plan& plan, const Buffers& buffers, Stream stream, const Codecs& codecs) {
  MXQ_RETURN_IF_ERROR(CheckBuffers(plan, buffers));
  Error error = kSuccess;
  if (plan.groups().size() > 1) {
    error = DescribeGroups(plan.groups().data(), std::ssize(plan.groups()),
                           plan.encoding().scale_layout, TablesOf(plan, buffers), stream);
  }
  if (error == kSuccess && plan.bytes(Part::kValues) > 0) {
    error = plan.operation() == Operation::kQuantize ? Quantize(plan, buffers, stream, codecs)
                                                     : Dequantize(plan, buffers, stream, codecs);
  }
  if (error == kSuccess && plan.bytes(Part::kDbias) > 0) error = FinishDbias(plan, buffers, stream);
  return ToStatus(error, "cannot launch a kernel");
}

absl::Status ToStatus(Error error, const char* what) {
  if (error == kSuccess) return absl::OkStatus();
  return {error == MXQ_GPU(ErrorMemoryAllocation) ? absl::StatusCode::kResourceExhausted
                                                  : absl::StatusCode::kInternal,
          absl::StrFormat("%s: %s", what, MXQ_GPU(GetErrorString)(error))};
}

}  // namespace mxq::gpu
