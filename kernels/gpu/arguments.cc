#include "mxq/kernels/gpu/arguments.h"

#include <cstddef>
#include <cstdint>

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
         !spec.fusion.dbias && !spec.report_errors && spec.encoding.format == Format::kMxfp8;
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

Cut CutOf(const Plan& plan, const Matrix& matrix, const StripShape& strips) {
  const ScaleLayout layout = plan.encoding().scale_layout;
  if (plan.operation() == Operation::kDequantize)
    return {layout, plan.encoding().format == Format::kMxfp8 ? kBlockSize : strips.rows};
  if (plan.format().has_float_scales()) return {layout, static_cast<int>(plan.format().block.rows)};
  if (plan.has_free_blocks()) return {layout, strips.rows};
  Cut cut = Cut::IntoTiles(layout, plan.cols());
  if (TiledCols(plan, matrix) < plan.cols()) cut.across /= 2;
  return cut;
}

Work WorkOf(const Plan& plan, const Buffers& buffers, const Matrix& matrix) {
  if (plan.plain()) return {};
  const bool quantizes = plan.operation() == Operation::kQuantize;
  const StripShape strips =
      StripShape::For(plan.cols(), quantizes ? kFp4SlotValues : 16 / SizeOf(matrix.dtype));
  const Cut cut = CutOf(plan, matrix, strips);
  const bool has_table = plan.has_device_groups() || plan.group_count() > 1;
  return {cut,
          has_table ? TableIn(InWorkspace<void>(buffers, plan.workspace().group_table), plan)
                    : GroupTable{.count = 1},
          MostUnits(plan, cut), strips};
}

// The partial sums of `output`, if the plan has that.
float* SumsFor(const Plan& plan, const Buffers& buffers, Part output) {
  if (plan.bytes(output) == 0) return nullptr;
  return output == Part::kDbias ? InWorkspace<float>(buffers, 0) : GradientSumsOf(plan, buffers);
}

QuantizedParts PartsOf(const Plan& plan, const Buffers& buffers, Part data, Part scales,
                       DirectionStatistics Statistics::* direction) {
  if (plan.bytes(data) + plan.bytes(scales) == 0) return {};
  return {
      .data = static_cast<uint8_t*>(buffers.outputs[data]),
      .scales = static_cast<uint8_t*>(buffers.outputs[scales]),
      .statistics = buffers.statistics != nullptr ? &(buffers.statistics->*direction) : nullptr};
}

// Given, or where they will have been found.
const float* TensorScalesOf(const Plan& plan, const Buffers& buffers) {
  constexpr Part kPart = Part::kTensorScales;
  if (plan.Reads(kPart)) return static_cast<const float*>(buffers.inputs[kPart]);
  return plan.Writes(kPart) ? static_cast<const float*>(buffers.outputs[kPart]) : nullptr;
}

}  // namespace

LaunchArguments::LaunchArguments(const Plan& plan, const Buffers& buffers, const Codecs& codecs)
    : plan_(plan),
      buffers_(buffers),
      matrix_(MatrixOf(plan, buffers, codecs)),
      work_(WorkOf(plan, buffers, matrix_)) {}

PlacingArguments LaunchArguments::ForPlacing() const {
  return {.table = work_.table,
          .cut = work_.cut,
          .rows = static_cast<int32_t>(plan_.rows()),
          .numbers = NumbersOf(plan_, buffers_.inputs[Part::kGroups]),
          .tails = TailsOf(plan_, buffers_),
          .statistics = buffers_.statistics};
}

QuantizeArguments LaunchArguments::ForQuantizing() const {
  const QuantizeSpec& spec = plan_.spec();
  return {
      .matrix = matrix_,
      .work = work_,
      .formula = FormulaOf(spec.rule, matrix_.format),
      .activation = FormulaOf(spec.fusion.activation),
      .step = StepOf(plan_, matrix_),
      .report_errors = spec.report_errors,
      .may_clip = AddendOf(spec.rule, matrix_.format) < AddendOf(ScaleRule::kRceil, matrix_.format),
      .square_blocks = spec.block == ScaleBlock::k32x32,
      .transposes = spec.encoding.transpose_colwise,
      .values = InputOf(plan_, buffers_, Part::kValues),
      .activation_input = InputOf(plan_, buffers_, Part::kActivationInput),
      .row_weights = spec.fusion.row_weights
                         ? static_cast<const float*>(buffers_.inputs[Part::kRowWeights])
                         : nullptr,
      .rowwise =
          PartsOf(plan_, buffers_, Part::kRowwiseData, Part::kRowwiseScales, &Statistics::rowwise),
      .colwise =
          PartsOf(plan_, buffers_, Part::kColwiseData, Part::kColwiseScales, &Statistics::colwise),
      .band_sums = SumsFor(plan_, buffers_, Part::kDbias),
      .gradient_sums = SumsFor(plan_, buffers_, Part::kRowWeightsGradient),
      .places = plan_.scale_places(),
      .scaler = {plan_.format().scale, spec.rule, spec.column_weights},
      .float_scaler = FloatScaler(spec.rule),
      .tensor_scales = TensorScalesOf(plan_, buffers_),
      .column_weights = spec.column_weights
                            ? static_cast<const float*>(buffers_.inputs[Part::kColumnWeights])
                            : nullptr};
}

QuantizeArguments LaunchArguments::ForFindingMaxima() const {
  QuantizeArguments arguments = ForQuantizing();
  arguments.report_errors = false;
  arguments.band_sums = arguments.gradient_sums = nullptr;
  arguments.maxima = static_cast<uint32_t*>(
      buffers_.outputs[plan_.Writes(Part::kMaxima) ? Part::kMaxima : Part::kTensorScales]);
  return arguments;
}

DequantizeArguments LaunchArguments::ForDequantizing() const {
  return {.matrix = matrix_,
          .work = work_,
          .colwise = HasColwise(plan_.encoding().direction),
          .transposed = plan_.encoding().transpose_colwise,
          .data = InputOf(plan_, buffers_, plan_.inputs()[0]),
          .scales = static_cast<const uint8_t*>(buffers_.inputs[plan_.inputs()[1]]),
          .values = buffers_.outputs[Part::kValues],
          .places = plan_.scale_places(),
          .scale_type = plan_.format().scale,
          .tensor_scales = TensorScalesOf(plan_, buffers_)};
}

SumArguments LaunchArguments::ForSumming(Part output) const {
  return {.rows = plan_.rows(),
          .cols = TiledCols(plan_, matrix_),
          .layout = work_.cut.layout,
          .table = work_.table,
          .terms = SumsFor(plan_, buffers_, output),
          .sums = static_cast<float*>(buffers_.outputs[output])};
}

}  // namespace mxq::gpu
