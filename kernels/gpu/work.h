// How groups are cut into units of work. Hosts count the units, and kernels find theirs.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/group.h"

namespace mxq::gpu {

// The consecutive values of a row that one thread handles, and the rows that it has in a tile.
inline constexpr int kLaneValues = 8;
inline constexpr int kLaneRows = 8;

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
  Group* groups;  // Null if there is one group, which has every row.
  int32_t* first_units;
  int32_t count;
};

// A unit of a group. One that is past the last group's has a group of no rows.
struct Unit {
  MXQ_HOST_DEVICE static constexpr Unit Find(const GroupTable& table, int64_t all_rows, int unit) {
    if (table.groups == nullptr) return {{.rows = static_cast<int32_t>(all_rows)}, unit};
    const int group = FindGroup(table.count + 1, unit, [&](int i) { return table.first_units[i]; });
    return {table.groups[group], unit - table.first_units[group]};
  }

  Group group;
  int index;  // In the group.
};

}  // namespace mxq::gpu
