#include "mxq/kernels/plan/options.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/plan/names.h"

namespace mxq {
namespace {

template <typename Enum>
absl::Status CheckKnown(Enum value) {
  if (IsKnown(value)) return absl::OkStatus();
  return UnknownValue<Enum>(std::to_string(static_cast<int>(value)));
}

template <typename... Enums>
absl::Status CheckAllKnown(Enums... values) {
  absl::Status status;
  (status.Update(CheckKnown(values)), ...);
  return status;
}

absl::Status CheckRule(const QuantizeSpec& spec) {
  const BlockFormat& format = BlockFormatOf(spec.encoding.format);
  if (spec.rule == ScaleRule::kCompressedTensors && spec.encoding.element != Element::kE4M3) {
    return InvalidArgument("the scale rule compressed-tensors is defined for e4m3 only, not %s",
                           NameOf(spec.encoding.element));
  }
  if (format.Takes(spec.rule)) return absl::OkStatus();
  std::vector<const char*> taken;
  for (const char* name : EnumNames<ScaleRule>::kNames) {
    if (format.Takes(*Parse<ScaleRule>(name))) taken.push_back(name);
  }
  return InvalidArgument("%s is not offered with the scale rule %s; it takes %s",
                         NameOf(spec.encoding.format), NameOf(spec.rule),
                         absl::StrJoin(taken, ", "));
}

// The first option of `spec` that its format lacks, or nothing.
std::string FindUnoffered(const QuantizeSpec& spec) {
  const Encoding& encoding = spec.encoding;
  const BlockFormat& format = BlockFormatOf(encoding.format);
  if (spec.tensor_scales != TensorScales::kFound && !format.has_tensor_scales())
    return "tensor scales";
  if (spec.column_weights && !format.is_fp4()) return "column weights";
  if (encoding.format == Format::kMxfp8) return "";
  if (encoding.element != Element::kE4M3)
    return absl::StrCat("the element type ", NameOf(encoding.element));
  if (encoding.direction != Direction::kRowwise)
    return absl::StrCat("the direction ", NameOf(encoding.direction));
  if (spec.block != ScaleBlock::k1x32) return absl::StrCat("the block ", NameOf(spec.block));
  if (format.is_fp4()) return "";
  if (encoding.scale_layout != ScaleLayout::kCompact)
    return absl::StrCat("the scale layout ", NameOf(encoding.scale_layout));
  if (spec.fusion.activation != Activation::kNone)
    return absl::StrCat("the activation ", NameOf(spec.fusion.activation));
  return spec.fusion.dbias ? "dbias" : "";
}

absl::Status CheckColumnWeights(const QuantizeSpec& spec) {
  if (spec.rule != ScaleRule::kSearch) {
    return InvalidArgument("column weights need the scale rule search, not %s", NameOf(spec.rule));
  }
  if (spec.encoding.scale_layout == ScaleLayout::kCompact && spec.fusion == Fusion{} &&
      spec.encoding.device_groups.count == 0) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "column weights are not offered with padded scales, fusions or device groups");
}

}  // namespace

absl::Status CheckNamedElement(const Encoding& encoding) {
  if (!BlockFormatOf(encoding.format).is_fp4()) return absl::OkStatus();
  return InvalidArgument("%s is not offered with the element type %s; its elements are e2m1",
                         NameOf(encoding.format), NameOf(encoding.element));
}

absl::Status CheckTensorScale(float scale) {
  if (IsTensorScale(scale)) return absl::OkStatus();
  return InvalidArgument("the tensor scale is %g; expected 2^-120 to 2^119", scale);
}

absl::Status ResolveOptions(QuantizeSpec& spec) {
  const Encoding& encoding = spec.encoding;
  MXQ_RETURN_IF_ERROR(CheckKnown(encoding.format));
  if (spec.rule == ScaleRule::kOfFormat) {
    spec.rule =
        spec.column_weights ? ScaleRule::kSearch : BlockFormatOf(encoding.format).usual_rule;
  }
  MXQ_RETURN_IF_ERROR(CheckAllKnown(encoding.element, encoding.direction, encoding.scale_layout,
                                    spec.dtype, spec.rule, spec.fusion.activation, spec.block,
                                    encoding.device_groups.type, spec.tensor_scales));
  if (const std::string option = FindUnoffered(spec); !option.empty()) {
    return InvalidArgument("%s is not offered with %s", NameOf(encoding.format), option);
  }
  MXQ_RETURN_IF_ERROR(CheckRule(spec));
  if (spec.column_weights) MXQ_RETURN_IF_ERROR(CheckColumnWeights(spec));
  if (spec.fusion.backward && spec.fusion.activation == Activation::kNone) {
    return InvalidArgument("a backward fusion needs an activation");
  }
  if (spec.fusion.row_weights && !IsGated(spec.fusion.activation)) {
    return InvalidArgument("row weights need a gated activation, not %s",
                           NameOf(spec.fusion.activation));
  }
  if (encoding.transpose_colwise && !HasColwise(encoding.direction)) {
    return InvalidArgument("there is no colwise data to transpose; the direction is rowwise");
  }
  return absl::OkStatus();
}

}  // namespace mxq
