#include "mxq/kernels/plan/plan.h"

#include <gmock/gmock.h>

#include <string>

#include "mxq/kernels/plan/buffers.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename Spec = QuantizeSpec>
std::string Refusal(const Spec& spec) {
  const absl::Status status = Plan::Create(spec).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  return std::string(status.message());
}

TEST(Plan, GivesSizesAndGroupOffsets) {
  const Plan plan = MakePlan(
      {.encoding =
           {{217, 40}, {17, 0, 200}, Element::kE4M3, Direction::kBoth, ScaleLayout::kSwizzled},
       .dtype = Dtype::kF32,
       .fusion = {.dbias = true}});
  EXPECT_THAT(plan.inputs(), ElementsAre(Part::kValues));
  EXPECT_THAT(plan.GroupOffsets(Part::kValues), ElementsAre(0, 2720, 2720, 34720));
  EXPECT_THAT(plan.GroupOffsets(Part::kColwiseData), ElementsAre(0, 680, 680, 8680));
  EXPECT_THAT(plan.GroupOffsets(Part::kRowwiseScales), ElementsAre(0, 512, 512, 1536));
  EXPECT_THAT(plan.GroupOffsets(Part::kColwiseScales), ElementsAre(0, 512, 512, 1536));
  EXPECT_THAT(plan.GroupOffsets(Part::kDbias), ElementsAre(0, 160, 320, 480));
  EXPECT_EQ(plan.bytes(Part::kActivationInput), 0);
}

TEST(Plan, FoldsLeadingDimensionsIntoOneGroup) {
  const Plan plan = MakePlan({{{2, 5, 33}}});
  EXPECT_THAT(plan.encoding().group_rows, ElementsAre(10));
  EXPECT_EQ(plan.bytes(Part::kRowwiseScales), 20);
}

TEST(Plan, TakesShapesUpToTheLimits) {
  EXPECT_EQ(MakePlan({{{kMaxValues}}, Dtype::kF32}).bytes(Part::kValues), 4 * kMaxValues);
  EXPECT_EQ(MakePlan({{{kMaxValues, 0}}}).output_bytes(), 0);
}

TEST(Plan, RefusesBadShapes) {
  EXPECT_THAT(Refusal({}), HasSubstr("0 dimensions"));
  EXPECT_THAT(Refusal({{std::vector<int64_t>(33, 1)}}), HasSubstr("33 dimensions"));
  EXPECT_THAT(Refusal({{{4, -1}}}), HasSubstr("[4, -1] has a negative size"));
  EXPECT_THAT(Refusal({{{kMaxValues + 1}}}), HasSubstr("too large"));
  EXPECT_THAT(Refusal({{{1L << 32, 1L << 32}}}), HasSubstr("too large"));  // It wraps to 0.
  EXPECT_THAT(Refusal({{{0, 1L << 62, 4}}}), HasSubstr("too large"));
}

TEST(Plan, LimitsTheSidesOfTiledModes) {
  EXPECT_THAT(Refusal({{.shape = {1, kMaxTiledCols + 1}, .direction = Direction::kColwise}}),
              HasSubstr("1048577 columns"));
  EXPECT_THAT(Refusal({.encoding = {{kMaxTiledRows + 1, 1}}, .fusion = {.dbias = true}}),
              HasSubstr("1073741825 rows"));
}

TEST(Plan, RefusesBadGroups) {
  EXPECT_THAT(Refusal({{{128, 32}, {1, 126}}}),
              HasSubstr("127 rows in all, but the tensor has 128"));
  EXPECT_THAT(Refusal({{{1, 32}, {2, -1}}}), HasSubstr("group 1 has -1 rows"));
  EXPECT_THAT(Refusal({{{1, 32}, {INT64_MAX, INT64_MAX, 3}}}), HasSubstr("group 1"));
  EXPECT_THAT(Refusal({{{0, 32}, std::vector<int64_t>(kMaxGroups + 1)}}),
              HasSubstr("65537 groups"));
}

TEST(Plan, RefusesOptionsThatDoNotFit) {
  EXPECT_THAT(Refusal({{.shape = {32}, .element = Element::kE5M2},
                       Dtype::kBf16,
                       ScaleRule::kCompressedTensors}),
              HasSubstr("e4m3 only"));
  EXPECT_THAT(Refusal({.encoding = {{32}}, .fusion = {.backward = true}}),
              HasSubstr("needs an activation"));
  EXPECT_THAT(Refusal(DequantizeSpec{{.shape = {32}, .direction = Direction::kBoth}}),
              HasSubstr("one direction"));
  EXPECT_THAT(Refusal({{{32}}, static_cast<Dtype>(9)}),
              HasSubstr("unknown dtype 9; expected one of bf16, f16, f32"));
}

TEST(Buffers, MustBePresentAndAligned) {
  const Plan plan = MakePlan({.encoding = {{32}}, .report_errors = true});
  alignas(16) char memory[128] = {};
  Statistics statistics;
  Buffers buffers;
  const auto refusal = [&] { return std::string(CheckBuffers(plan, buffers).message()); };
  EXPECT_THAT(refusal(), HasSubstr("values is null; expected 64 bytes"));
  buffers.inputs[Part::kValues] = memory + 1;
  EXPECT_THAT(refusal(), HasSubstr("expected a multiple of 2"));
  buffers.inputs[Part::kValues] = memory;
  buffers.outputs[Part::kRowwiseData] = memory + 65;
  buffers.outputs[Part::kRowwiseScales] = memory + 127;
  EXPECT_THAT(refusal(), HasSubstr("statistics is null"));
  buffers.statistics = &statistics;
  MXQ_EXPECT_OK(CheckBuffers(plan, buffers));
  buffers.row_strides[Part::kValues] = 1;
  EXPECT_THAT(refusal(), HasSubstr("values has a row stride of 1; expected 0, or "));
}

TEST(Names, ParseWhatTheyPrint) {
  EXPECT_EQ(Parse<ScaleRule>(NameOf(ScaleRule::kCompressedTensors)).value(),
            ScaleRule::kCompressedTensors);
  EXPECT_EQ(Parse<Element>("e3m4").status().message(),
            R"(unknown element type "e3m4"; expected one of e4m3, e5m2, e4m3fnuz, e5m2fnuz)");
}

TEST(Quoted, KeepsScriptsAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Quoted("重み é it's"), "\"重み é it's\"");
  EXPECT_EQ(Quoted("a\"\n\x1b[0m\xc2\x9b\xff"), R"("a\"\n\x1b[0m\xc2\x9b\xff")");
  EXPECT_EQ(Quoted("\u2028\u202e\u202c"), R"("\xe2\x80\xa8\xe2\x80\xae\xe2\x80\xac")");
}

}  // namespace
}  // namespace mxq::test
