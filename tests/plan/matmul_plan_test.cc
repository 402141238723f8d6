#include "mxq/kernels/plan/matmul_plan.h"

#include <gmock/gmock.h>

#include <string>

#include "mxq/kernels/plan/buffers.h"

namespace mxq {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Encoding Colwise(Encoding encoding) {
  encoding.direction = Direction::kColwise;
  return encoding;
}

std::string Refusal(const MatmulSpec& spec) {
  const absl::Status status = MatmulPlan::Create(spec).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  return std::string(status.message());
}

TEST(MatmulPlan, KeepsTheLeadingDimensionsOfARowwiseA) {
  const MatmulPlan plan =
      MatmulPlan::Create({{{2, 5, 64}, {3, 7}}, {{2, 6, 64}, {6, 6}}, Dtype::kBf16}).value();
  EXPECT_THAT(plan.product_shape(), ElementsAre(2, 5, 6));
  EXPECT_EQ(plan.product_bytes(), 120);
  EXPECT_EQ(plan.input_bytes(), 22 * 66);
  EXPECT_EQ(plan.multiply_adds(), 60 * 64);
}

TEST(MatmulPlan, GivesAMatrixForEachColwiseGroup) {
  const MatmulPlan plan =
      MatmulPlan::Create({Colwise({{10, 4}, {3, 0, 7}}), Colwise({{10, 6}, {3, 0, 7}})}).value();
  EXPECT_THAT(plan.product_shape(), ElementsAre(3, 4, 6));
  EXPECT_EQ(plan.multiply_adds(), 10 * 4 * 6);
}

TEST(MatmulPlan, RefusesOperandsThatDoNotFitWithBothShapes) {
  const auto says = [](const char* b_shape, const char* reason) {
    return AllOf(HasSubstr("[10, 64]"), HasSubstr(b_shape), HasSubstr(reason));
  };
  const Encoding a = {{10, 64}, {3, 7}};
  EXPECT_THAT(Refusal({a, {{8, 32}, {4, 4}}}), says("[8, 32]", "same last dimension"));
  EXPECT_THAT(Refusal({a, {{8, 64}}}), says("[8, 64]", "a has 2 group(s) and b has 1"));
  EXPECT_THAT(Refusal({a, {{8, 64}, {3, 5}}}), says("[8, 64]", "group 1 has 5 rows"));
  EXPECT_THAT(Refusal({a, Colwise({{8, 64}, {4, 4}})}),
              says("[8, 64]", "as many rows in each group"));
  EXPECT_THAT(Refusal({Colwise(a), Colwise({{9, 8}, {3, 6}})}), says("[9, 8]", "number of rows"));
  EXPECT_THAT(Refusal({Colwise(a), Colwise({{10, 8}})}), says("[10, 8]", "b has 1"));
  EXPECT_THAT(Refusal({Colwise(a), Colwise({{10, 8}, {4, 6}})}),
              says("[10, 8]", "3 rows in a and 4"));
}

TEST(MatmulPlan, NamesTheOperandOrOptionThatIsWrong) {
  const Encoding good = {{4, 32}};
  EXPECT_THAT(Refusal({good, {{4, -1}}}), HasSubstr("b: shape [4, -1]"));
  EXPECT_THAT(Refusal({{.shape = {4, 32}, .direction = Direction::kBoth}, good}),
              HasSubstr("a: matmul"));
  EXPECT_THAT(Refusal({good, good, Dtype::kF16}), HasSubstr("f16; expected f32 or bf16"));
}

TEST(MatmulPlan, StatesItsLimits) {
  const Encoding wide = {{1, kMaxTiledCols + 1}};
  EXPECT_THAT(Refusal({wide, wide}), HasSubstr("1048576 columns"));
  const Encoding tall = {{kMaxTiledRows, 0}};
  EXPECT_THAT(Refusal({tall, tall}), HasSubstr("the product: shape"));
}

TEST(MatmulPlan, RefusesMissingAndMisalignedBuffers) {
  const MatmulPlan plan = MatmulPlan::Create({{{2, 32}, {1, 1}}, {{2, 32}, {1, 1}}}).value();
  alignas(16) char memory[16] = {};
  const auto message = [&](const MatmulBuffers& buffers) {
    return std::string(CheckBuffers(plan, buffers).message());
  };
  const OperandBuffers operand = {memory + 1, memory + 1};
  EXPECT_EQ(message({operand, operand, memory, memory}), "");
  EXPECT_THAT(message({operand, {memory}, memory, memory}), HasSubstr("b_scales is null"));
  EXPECT_THAT(message({operand, operand, memory + 2, memory}), HasSubstr("product is at"));
  EXPECT_THAT(message({operand, operand, memory}), HasSubstr("workspace is null"));
}

}  // namespace
}  // namespace mxq
