#include <numeric>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/engine/devices/cpu_device.h"
#include "mxq/tests/bench/bench.h"

namespace mxq::bench {
namespace {

struct Mode {
  const char* name;
  Direction direction;
  ScaleLayout layout;
  Fusion fusion = {};
  Operation operation = Operation::kQuantize;
  bool report_errors = false;
  int groups = 1;
};

using enum Direction;
using enum ScaleLayout;

constexpr Fusion kDbias = {.dbias = true};
constexpr Fusion kDgelu = {.activation = Activation::kGelu, .backward = true, .dbias = true};

constexpr Mode kModes[] = {
    {"rowwise", kRowwise, kCompact},
    {"colwise", kColwise, kCompact},
    {"rowwise-swizzled", kRowwise, kSwizzled},
    {"colwise-swizzled", kColwise, kSwizzled},
    {"both", kBoth, kCompact},
    {"both-swizzled", kBoth, kSwizzled},
    {"both-gfx950", kBoth, kGfx950},
    {"dequantize-rowwise", kRowwise, kCompact, {}, Operation::kDequantize},
    {"dequantize-colwise", kColwise, kCompact, {}, Operation::kDequantize},
    {"dequantize-rowwise-swizzled", kRowwise, kSwizzled, {}, Operation::kDequantize},
    {"dequantize-colwise-swizzled", kColwise, kSwizzled, {}, Operation::kDequantize},
    {"rowwise-dbias", kRowwise, kCompact, kDbias},
    {"colwise-dbias", kColwise, kCompact, kDbias},
    {"both-swizzled-dbias", kBoth, kSwizzled, kDbias},
    {"both-swizzled-gelu", kBoth, kSwizzled, {.activation = Activation::kGelu}},
    {"both-swizzled-dbias-dgelu", kBoth, kSwizzled, kDgelu},
    {.name = "both-swizzled-256-groups", .direction = kBoth, .layout = kSwizzled, .groups = 256},
    {.name = "rowwise-report", .direction = kRowwise, .layout = kCompact, .report_errors = true},
    {.name = "both-report", .direction = kBoth, .layout = kCompact, .report_errors = true},
};

// Cut at uniformly random rows, which gives a few large groups and many small ones.
std::vector<int64_t> RaggedGroups(int64_t rows, int groups) {
  test::Random random(1);
  std::vector<int64_t> ends(groups, rows);
  for (int i = 1; i < groups; ++i) ends[i] = random() % (rows + 1);
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

}  // namespace

std::vector<std::string> ModeNames() {
  std::vector<std::string> names;
  for (const Mode& mode : kModes) names.emplace_back(mode.name);
  return names;
}

absl::StatusOr<Plan> PlanFor(const std::string& mode, int64_t rows, int64_t cols, Dtype dtype,
                             Element element) {
  const Mode* found = std::ranges::find(kModes, mode, &Mode::name);
  if (found == std::end(kModes)) {
    return InvalidArgument("unknown mode %s; expected one of %s", Quoted(mode),
                           absl::StrJoin(ModeNames(), ", "));
  }
  const Encoding encoding = {
      {rows, cols}, RaggedGroups(rows, found->groups), element, found->direction, found->layout};
  if (found->operation == Operation::kDequantize) {
    return Plan::Create(DequantizeSpec{encoding, dtype});
  }
  return Plan::Create(
      QuantizeSpec{encoding, dtype, ScaleRule::kRceil, found->fusion, found->report_errors});
}

absl::StatusOr<test::Parts> GaussianInputs(const Plan& plan) {
  const Dtype dtype = plan.spec().dtype;
  test::Parts inputs;
  inputs[Part::kValues] = test::Gaussian(dtype, plan.rows() * plan.cols(), 1);
  if (plan.spec().fusion.backward) {
    inputs[Part::kActivationInput] = test::Gaussian(dtype, plan.rows() * plan.cols(), 2);
  }
  if (plan.operation() == Operation::kQuantize) return inputs;
  MXQ_ASSIGN_OR_RETURN(const Plan quantize, Plan::Create(plan.spec()));
  MXQ_ASSIGN_OR_RETURN(test::Result quantized,
                       test::GuardedRun(*cpu::OpenDevice(), quantize, inputs));
  return std::move(quantized.parts);
}

}  // namespace mxq::bench
