#include "mxq/server/resources/meaning.h"

#include <string_view>

#include "mxq/kernels/plan/names.h"

namespace mxq::server {

Meaning::Meaning(const Operand& operand) : type_(operand.tensor->type(operand.part)) {
  if (!IsData(operand.part) && !IsScales(operand.part)) return;
  const Encoding& encoding = operand.tensor->encoding();
  type_ = encoding.element;  // Scales are chosen for it too.
  format_ = encoding.format;
  part_ = operand.part;
  rows_ = operand.tensor->rows();
  cols_ = operand.tensor->cols();
  is_transposed_ = part_ == Part::kColwiseData && encoding.transpose_colwise;
  if (!IsScales(part_)) return;
  layout_ = encoding.scale_layout;
  const BlockFormat& format = operand.tensor->format();
  const bool follow_groups = format.block.rows > 1 || format.has_tensor_scales() ||
                             part_ == Part::kColwiseScales || layout_ != ScaleLayout::kCompact;
  if (!follow_groups) return;
  groups_ = operand.tensor->group_count();
  if (operand.tensor->has_device_groups()) return;
  groups_hash_ = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(encoding.group_rows.data()), groups_ * sizeof(int64_t)});
}

std::string Meaning::Text() const {
  if (const auto* type = std::get_if<IndexType>(&type_))
    return absl::StrFormat("%s groups", NameOf(*type));
  if (part_ == Part::kValues) return absl::StrFormat("%s values", NameOf(std::get<Dtype>(type_)));
  std::string text = absl::StrFormat(
      "%s of %d by %d %s values", NameOf(part_), rows_, cols_,
      format_ == Format::kMxfp8 ? NameOf(std::get<Element>(type_)) : NameOf(format_));
  if (groups_ > 1) absl::StrAppendFormat(&text, " in %d groups (hash %x)", groups_, groups_hash_);
  if (is_transposed_) return "transposed " + text;
  return IsScales(part_) ? absl::StrFormat("%s %s", NameOf(layout_), text) : text;
}

}  // namespace mxq::server
