// What Plan and MatmulPlan have in common. Not installed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/plan/spec.h"

namespace mxq {

// "[17, 32]".
std::string ShapeText(const std::vector<int64_t>& shape);

// For a resolved encoding within kMaxTiledRows.
std::vector<Group> PlaceGroups(const Encoding& encoding);

// The most that `rows` rows in `groups` groups come to, if each is padded to a multiple of `step`.
int64_t MostPaddedRows(int64_t rows, int64_t groups, int64_t step);

// The bands of all `groups`, of which there is at least one.
int64_t BandCount(ScaleLayout layout, const std::vector<Group>& groups);

absl::Status CheckBuffer(const char* name, const void* buffer, int64_t bytes, int alignment);

}  // namespace mxq
