#include "mxq/kernels/plan/common.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"

namespace mxq {

std::string ShapeText(const std::vector<int64_t>& shape) {
  return "[" + absl::StrJoin(shape, ", ") + "]";
}

std::vector<Group> PlaceGroups(const Encoding& encoding) {
  const ScaleLayout layout = encoding.scale_layout;
  std::vector<Group> groups;
  groups.reserve(encoding.group_rows.size());
  Group next{};
  for (const int64_t rows : encoding.group_rows) {
    next.rows = static_cast<int32_t>(rows);
    groups.push_back(next);
    next.first_row += next.rows;
    next.first_band += static_cast<int32_t>(BandCount(layout, rows));
    next.first_block_row += static_cast<int32_t>(ScaleGrid::Colwise(layout, rows, 0).blocks());
  }
  return groups;
}

int64_t MostPaddedRows(int64_t rows, int64_t groups, int64_t step) {
  return (rows + std::min(groups, rows) * (step - 1)) / step * step;
}

int64_t BandCount(ScaleLayout layout, const std::vector<Group>& groups) {
  return groups.back().first_band + BandCount(layout, groups.back().rows);
}

absl::Status CheckBuffer(const char* name, const void* buffer, int64_t bytes, int alignment) {
  if (bytes == 0) return absl::OkStatus();
  if (buffer == nullptr) return InvalidArgument("%s is null; expected %d bytes", name, bytes);
  if (reinterpret_cast<uintptr_t>(buffer) % alignment == 0) return absl::OkStatus();
  return InvalidArgument("%s is at %p; expected a multiple of %d", name, buffer, alignment);
}

}  // namespace mxq
