#include "mxq/engine/memory/free_ranges.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace mxq::test {
namespace {

TEST(FreeRanges, AgreesWithAMapOfEveryByte) {
  std::string map(200, '.');
  FreeRanges ranges(std::ssize(map));
  std::vector<std::pair<int64_t, int64_t>> taken;
  std::mt19937 random(1);
  for (int step = 0; step < 20'000; ++step) {
    if (random() % 2 == 0 && !taken.empty()) {
      std::swap(taken[random() % taken.size()], taken.back());
      const auto [offset, bytes] = taken.back();
      taken.pop_back();
      ranges.Return(offset, bytes);
      map.replace(offset, bytes, bytes, '.');
    } else {
      const int64_t bytes = 1 + random() % 40;
      const auto lowest = static_cast<int64_t>(map.find(std::string(bytes, '.')));
      ASSERT_EQ(ranges.Take(bytes).value_or(-1), lowest) << map;
      if (lowest < 0) continue;
      taken.emplace_back(lowest, bytes);
      map.replace(lowest, bytes, bytes, '#');
    }
    ASSERT_EQ(ranges.taken_bytes(), std::ranges::count(map, '#'));
    ASSERT_NE(map.find(std::string(ranges.LargestGap(), '.')), std::string::npos);
    ASSERT_EQ(map.find(std::string(ranges.LargestGap() + 1, '.')), std::string::npos);
  }
}

}  // namespace
}  // namespace mxq::test
