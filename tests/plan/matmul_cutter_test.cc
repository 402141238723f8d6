#include "mxq/kernels/plan/matmul_cutter.h"

#include <gmock/gmock.h>

#include <vector>

namespace mxq::test {
namespace {

using testing::ElementsAre;
using Rows = std::vector<int64_t>;

constexpr int64_t kNoLimit = int64_t{1} << 60;

// The groups of `a` in each piece.
std::vector<Rows> Cut(const MatmulSpec& spec, int64_t room) {
  const MatmulPlan plan = MatmulPlan::Create(spec).value();
  std::vector<Rows> pieces;
  int64_t product_bytes = 0;
  for (MatmulCutter cutter(plan); !cutter.done();) {
    const MatmulPiece piece = cutter.Next(room);
    EXPECT_EQ(piece.product_offset, product_bytes);
    product_bytes += piece.plan.product_bytes();
    pieces.push_back(piece.plan.a().encoding().group_rows);
  }
  EXPECT_EQ(product_bytes, plan.product_bytes());
  return pieces;
}

TEST(MatmulCutter, GathersGroupsIntoHalfOfTheRoom) {
  // A group takes 330 bytes, and 73 for each row.
  const MatmulSpec spec = {{{30, 32}, {10, 0, 10, 10}}, {{40, 32}, {10, 10, 10, 10}}};
  EXPECT_THAT(Cut(spec, kNoLimit), ElementsAre(Rows{10, 0, 10, 10}));
  EXPECT_THAT(Cut(spec, 2 * 2450), ElementsAre(Rows{10, 0, 10}, Rows{10}));
  EXPECT_THAT(Cut(spec, 2 * 2449), ElementsAre(Rows{10, 0}, Rows{10, 10}));
}

TEST(MatmulCutter, CutsRowsButNeverASum) {
  MatmulSpec spec = {{{601, 32}, {600, 1}}, {{20, 32}, {10, 10}}};
  EXPECT_THAT(Cut(spec, 0), ElementsAre(Rows{256}, Rows{256}, Rows{88}, Rows{1}));
  spec.a.direction = Direction::kColwise;
  spec.b = spec.a;
  EXPECT_THAT(Cut(spec, 0), ElementsAre(Rows{600}, Rows{1}));
}

TEST(MatmulCutter, GivesALargeBAsMuchAgainIfThereIsRoom) {
  // `b` takes 1,056 MiB, and 256 rows 40.25 MiB.
  const MatmulSpec spec = {{{8192, 32768}}, {{32768, 32768}}};
  EXPECT_THAT(Cut(spec, kNoLimit), ElementsAre(Rows{26 * 256}, Rows{6 * 256}));
  EXPECT_EQ(Cut(spec, 1140 << 20).front(), Rows{512});
}

TEST(MatmulCutter, GivesOnePieceOfNothing) {
  EXPECT_THAT(Cut({{{0, 0}}, {{0, 0}}}, 0), ElementsAre(Rows{0}));
}

}  // namespace
}  // namespace mxq::test
