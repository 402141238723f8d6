// How groups are cut into units of work. Hosts count the units, and kernels find theirs.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/group.h"

namespace mxq::gpu {

// The consecutive values of a row that one thread handles, and the rows that it has in a tile.
inline constexpr int kLaneValues = 8;
inline constexpr int kLaneRows = 8;

// FP4 with free blocks has this many, so that fewer threads work out each scale.
inline constexpr int kFp4SlotValues = 2 * kLaneValues;

// The longest row stride with which a thread's rows may be further apart than one.
inline constexpr int64_t kMaxAlignedStride = UINT32_MAX / 4;

// A tile is one band by as many columns as make 128 * 128 values. So a band of few rows has few,
// flat tiles, and a small group costs what its rows do.
struct TileShape {
  static constexpr int kTallest = 4;

  MXQ_HOST_DEVICE static constexpr TileShape For(int rows) {
    if (rows > 4 * kLaneRows) return {rows > 8 * kLaneRows ? 4 : 3};
    return {rows > 2 * kLaneRows ? 2 : (rows > kLaneRows ? 1 : 0)};
  }

  MXQ_HOST_DEVICE constexpr int threads_down() const { return 1 << height; }
  MXQ_HOST_DEVICE constexpr int cols() const { return kBandRows << (kTallest - height); }

  // The tiles of a band that would have `tallest` of the tallest.
  MXQ_HOST_DEVICE constexpr int Across(int tallest) const {
    return (tallest + (1 << (kTallest - height)) - 1) >> (kTallest - height);
  }

  int height;  // It has room for kLaneRows << height rows.
};

// A strip is some whole rows of a group, or part of one row. It has up to kSlots slots, each of a
// few values, of which a thread takes one at each step.
struct StripShape {
  static constexpr int kThreads = 256;
  static constexpr int kSteps = 4;
  static constexpr int kSlots = kThreads * kSteps;

  // Each row starts a block of its own.
  static constexpr StripShape For(int64_t cols, int slot_values) {
    const int64_t blocks = CeilDiv(cols > 0 ? cols : 1, kBlockSize);
    const int block_slots = kBlockSize / slot_values;
    const int64_t across = CeilDiv(blocks * block_slots, kSlots);
    const auto row_slots = static_cast<uint32_t>(CeilDiv(blocks, across) * block_slots);
    return {static_cast<int>(kSlots / row_slots), static_cast<uint32_t>(across), row_slots,
            CeilDiv(kOne, row_slots)};
  }

  MXQ_HOST_DEVICE constexpr uint32_t RowOf(uint32_t slot) const { return slot * reciprocal / kOne; }

  static constexpr uint32_t kOne = kSlots * kSlots;  // Fine enough for RowOf to be exact.

  int rows;
  uint32_t across;  // The strips of a row.
  uint32_t row_slots;
  uint32_t reciprocal;  // Of that.
};

// A unit is `rows` rows of a group, or if that is zero, a tile.
struct Cut {
  // Tiles cover the layout's padding too, so that some tile writes every scale byte.
  static constexpr Cut IntoTiles(ScaleLayout layout, int64_t cols) {
    return {layout, 0,
            static_cast<int>(CeilDiv(ScaleGrid::Colwise(layout, 0, cols).lines(), kBandRows))};
  }

  MXQ_HOST_DEVICE constexpr int64_t UnitsOf(int group_rows) const {
    if (rows > 0) return CeilDiv(group_rows, rows);
    const int whole = group_rows / kBandRows;
    const int rest = static_cast<int>(BandCount(layout, group_rows)) - whole;
    return int64_t{whole} * across +
           (rest > 0 ? TileShape::For(group_rows % kBandRows).Across(across) : 0) +
           (rest > 1 ? TileShape::For(0).Across(across) : 0);
  }

  ScaleLayout layout;
  int rows;
  int across;  // The tiles of a whole band.
};

// In device memory. Each array has one more entry than there are groups, with their totals.
struct GroupTable {
  // A launch may have more units than the groups turn out to.
  MXQ_HOST_DEVICE constexpr bool Lacks(int unit) const {
    return groups != nullptr && unit >= first_units[count];
  }

  MXQ_HOST_DEVICE constexpr int GroupOf(int unit) const {
    if (groups == nullptr) return 0;
    return FindGroup(count + 1, unit, [this](int i) { return first_units[i]; });
  }

  Group* groups;  // Null if there is one group, which has every row.
  int32_t* first_units;
  int32_t count;
};

// A unit of a group. One that is past the last group's has a group of no rows.
struct Unit {
  MXQ_HOST_DEVICE static constexpr Unit Find(const GroupTable& table, int64_t all_rows, int unit) {
    if (table.groups == nullptr) return {{.rows = static_cast<int32_t>(all_rows)}, unit, 0};
    const int group = table.GroupOf(unit);
    return {table.groups[group], unit - table.first_units[group], group};
  }

  Group group;
  int index;  // In the group.
  int group_index;
};

}  // namespace mxq::gpu
