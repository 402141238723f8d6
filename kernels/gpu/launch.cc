#include "mxq/kernels/gpu/launch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "mxq/base/status.h"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/launch_groups.h"
#include "mxq/kernels/plan/tails.h"

namespace mxq::gpu {
namespace {

template <typename T>
T* InWorkspace(const Buffers& buffers, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(buffers.workspace) + offset);
}

// Whether each of its rows starts where a thread can move eight values at once.
bool IsAligned(const Plan& plan, Part part, const void* buffer, int64_t row_stride = 0) {
  // Kernels see for themselves where a group starts in transposed data.
  if (!IsMatrix(part) || (part == Part::kColwiseData && plan.encoding().transpose_colwise))
    return true;
  return reinterpret_cast<uintptr_t>(buffer) % (IsData(part) ? kLaneValues : 16) == 0 &&
         (plan.cols(part) | row_stride) % kLaneValues == 0 && row_stride <= kMaxAlignedStride;
}

Matrix MatrixOf(const Plan& plan, const Buffers& buffers, const Codecs& codecs) {
  bool aligned = plan.cols() % kLaneValues == 0;
  for (const Part part : plan.inputs()) {
    aligned &= IsAligned(plan, part, buffers.inputs[part], buffers.row_strides[part]);
  }
  for (const Part part : plan.outputs()) aligned &= IsAligned(plan, part, buffers.outputs[part]);
  return {.rows = plan.rows(),
          .cols = plan.cols(),
          .rowwise_blocks = plan.rows() * CeilDiv(plan.cols(), kBlockSize),
          .format = FormatOf(plan.encoding().element),
          .dtype = plan.spec().dtype,
          .hardware_codec = codecs.InHardware(plan.encoding().element),
          .aligned = aligned};
}

Input InputOf(const Plan& plan, const Buffers& buffers, Part part) {
  return {buffers.inputs[part], buffers.RowStride(plan, part)};
}

// Whether one thread block can make a tile of each half of a gated backward.
bool CanPair(const Plan& plan, const Matrix& matrix) {
  const QuantizeSpec& spec = plan.spec();
  return matrix.aligned && plan.cols() % (2 * kBandRows) == 0 && spec.dtype != Dtype::kF32 &&
         !spec.fusion.dbias && !spec.report_errors;
}

FusedStep StepOf(const Plan& plan, const Matrix& matrix) {
  using enum FusedStep;
  const Fusion& fusion = plan.spec().fusion;
  if (fusion.activation == Activation::kNone) return kNone;
  if (fusion.activation == Activation::kSwigluOss) return fusion.backward ? kOssBackward : kOss;
  if (!IsGated(fusion.activation)) return fusion.backward ? kBackward : kActivation;
  if (!fusion.backward) return kGated;
  return CanPair(plan, matrix) ? kPairedBackward : kGatedBackward;
}

// The columns that tiles are laid over, and that have sums for the gradient of row weights.
int64_t TiledCols(const Plan& plan, const Matrix& matrix) {
  return StepOf(plan, matrix) == FusedStep::kPairedBackward ? plan.cols() / 2 : plan.cols();
}

Work WorkOf(const Plan& plan, const Buffers& buffers, const Matrix& matrix) {
  if (plan.plain()) return {};
  const ScaleLayout layout = plan.encoding().scale_layout;
  Cut cut = {layout, kBlockSize};
  if (plan.operation() == Operation::kQuantize) {
    cut = Cut::IntoTiles(layout, plan.cols());
    if (TiledCols(plan, matrix) < plan.cols()) cut.across /= 2;
  }
  const bool has_table = plan.has_device_groups() || plan.group_count() > 1;
  return {cut,
          has_table ? TableIn(InWorkspace<void>(buffers, plan.workspace().group_table), plan)
                    : GroupTable{.count = 1},
          MostUnits(plan, cut)};
}

// The partial sums of `output`, if the plan has that.
float* SumsFor(const Plan& plan, const Buffers& buffers, Part output) {
  if (plan.bytes(output) == 0) return nullptr;
  return output == Part::kDbias ? InWorkspace<float>(buffers, 0) : GradientSumsOf(plan, buffers);
}

QuantizedParts PartsOf(const Plan& plan, const Buffers& buffers, Part data, Part scales,
                       DirectionStatistics Statistics::* direction) {
  if (plan.bytes(data) == 0) return {};
  return {
      .data = static_cast<uint8_t*>(buffers.outputs[data]),
      .scales = static_cast<uint8_t*>(buffers.outputs[scales]),
      .statistics = buffers.statistics != nullptr ? &(buffers.statistics->*direction) : nullptr};
}

Error Quantize(const Plan& plan, const Buffers& buffers, const Matrix& matrix, const Work& work,
               Stream stream) {
  const QuantizeSpec& spec = plan.spec();
  const QuantizeArguments arguments = {
      .matrix = matrix,
      .work = work,
      .formula = FormulaOf(spec.rule, spec.encoding.element),
      .activation = FormulaOf(spec.fusion.activation),
      .step = StepOf(plan, matrix),
      .report_errors = spec.report_errors,
      .may_clip = AddendOf(spec.rule, spec.encoding.element) <
                  AddendOf(ScaleRule::kRceil, spec.encoding.element),
      .square_blocks = spec.block == ScaleBlock::k32x32,
      .transposes = spec.encoding.transpose_colwise,
      .values = InputOf(plan, buffers, Part::kValues),
      .activation_input = InputOf(plan, buffers, Part::kActivationInput),
      .row_weights = spec.fusion.row_weights
                         ? static_cast<const float*>(buffers.inputs[Part::kRowWeights])
                         : nullptr,
      .rowwise =
          PartsOf(plan, buffers, Part::kRowwiseData, Part::kRowwiseScales, &Statistics::rowwise),
      .colwise =
          PartsOf(plan, buffers, Part::kColwiseData, Part::kColwiseScales, &Statistics::colwise),
      .band_sums = SumsFor(plan, buffers, Part::kDbias),
      .gradient_sums = SumsFor(plan, buffers, Part::kRowWeightsGradient)};
  return plan.plain() ? QuantizeBlocks(arguments, stream) : QuantizeTiles(arguments, stream);
}

Error Dequantize(const Plan& plan, const Buffers& buffers, const Matrix& matrix, const Work& work,
                 Stream stream) {
  const DequantizeArguments arguments = {
      .matrix = matrix,
      .work = work,
      .colwise = HasColwise(plan.encoding().direction),
      .transposed = plan.encoding().transpose_colwise,
      .data = InputOf(plan, buffers, plan.inputs()[0]),
      .scales = static_cast<const uint8_t*>(buffers.inputs[plan.inputs()[1]]),
      .values = buffers.outputs[Part::kValues]};
  return plan.plain() ? DequantizeBlocks(arguments, stream) : DequantizeTiles(arguments, stream);
}

Error Place(const Plan& plan, const Buffers& buffers, const Work& work, Stream stream) {
  return PlaceGroups({.table = work.table,
                      .cut = work.cut,
                      .rows = static_cast<int32_t>(plan.rows()),
                      .numbers = NumbersOf(plan, buffers.inputs[Part::kGroups]),
                      .tails = TailsOf(plan, buffers),
                      .statistics = buffers.statistics},
                     plan.groups().data(), stream);
}

Error FinishSums(const Plan& plan, const Buffers& buffers, const Matrix& matrix, const Work& work,
                 Part output, Stream stream) {
  if (plan.bytes(output) == 0) return kSuccess;
  const SumArguments arguments = {.rows = plan.rows(),
                                  .cols = TiledCols(plan, matrix),
                                  .layout = work.cut.layout,
                                  .table = work.table,
                                  .terms = SumsFor(plan, buffers, output),
                                  .sums = static_cast<float*>(buffers.outputs[output])};
  return output == Part::kDbias ? SumBands(arguments, stream) : SumGradientRuns(arguments, stream);
}

}  // namespace

absl::Status Launch(const Plan& plan, const Buffers& buffers, Stream stream, const Codecs& codecs) {
  MXQ_RETURN_IF_ERROR(CheckBuffers(plan, buffers));
  const Matrix matrix = MatrixOf(plan, buffers, codecs);
  const Work work = WorkOf(plan, buffers, matrix);
  Error error = work.table.groups != nullptr ? Place(plan, buffers, work, stream) : kSuccess;
  if (error == kSuccess && plan.bytes(Part::kValues) > 0) {
    const auto run = plan.operation() == Operation::kQuantize ? Quantize : Dequantize;
    error = run(plan, buffers, matrix, work, stream);
  }
  for (const Part sums : {Part::kDbias, Part::kRowWeightsGradient}) {
    if (error == kSuccess) error = FinishSums(plan, buffers, matrix, work, sums, stream);
  }
  return ToStatus(error, "cannot launch a kernel");
}

absl::Status ToStatus(Error error, const char* what) {
  if (error == kSuccess) return absl::OkStatus();
  return {error == MXQ_GPU(ErrorMemoryAllocation) ? absl::StatusCode::kResourceExhausted
                                                  : absl::StatusCode::kInternal,
          absl::StrFormat("%s: %s", what, MXQ_GPU(GetErrorString)(error))};
}

}  // namespace mxq::gpu
