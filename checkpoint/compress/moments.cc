#include "mxq/checkpoint/compress/moments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/checkpoint/compress/e8m3.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Short names could be a layer's, so they count only within an optimizer's state.
constexpr char kInOptimizer[] =
    R"((?:.*[./:])?(?i:opt|optim|optimizer|opt_state|adamw?)[./:](?:.*[./:])?)";
constexpr char kAnywhere[] = "(?:.*[./:_])?";
constexpr char kAnyRest[] = "(?:[./:].*)?";

// A pair of names, and a pattern that captures what comes before one of them, it, and the rest.
struct MomentNames {
  MomentNames(const std::string& before, const char* first, const char* second, const char* after)
      : first(first),
        second(second),
        is_sure(before == kAnywhere),
        pattern(absl::StrCat("(?s)(", before, ")(", first, "|", second, ")(", after, ")")) {}

  const char* first;
  const char* second;
  bool is_sure;
  RE2 pattern;
};

constexpr size_t kBatch = 1024;
using Batch = std::array<float, kBatch>;

// Before and after rounding. Past the chunk's end, and with no chunk, all are `filler`.
std::pair<Batch, Batch> BatchOf(const MomentChunk& chunk, size_t first, float filler) {
  std::pair<Batch, Batch> batch;
  auto& [exact, rounded] = batch;
  exact.fill(filler);
  if (!chunk.values.empty()) {
    const std::span rest = chunk.values.subspan(first * WidthOf(chunk.type));
    Widen(chunk.type, rest.data(),
          {exact.data(), std::min(kBatch, rest.size() / WidthOf(chunk.type))});
  }
  rounded = exact;
  if (!chunk.is_rounded) return batch;
  for (float& value : rounded)
    value = std::bit_cast<float>(RoundToE8M3(std::bit_cast<uint32_t>(value)));
  return batch;
}

}  // namespace

std::optional<Moment> AsMoment(const std::string& name) {
  static const MomentNames kNames[] = {
      {kAnywhere, "exp_avg", "exp_avg_sq", kAnyRest},
      {kAnywhere, "first_moment", "second_moment", kAnyRest},
      {kAnywhere, "moment1", "moment2", kAnyRest},
      {kAnywhere, "adam_m", "adam_v", kAnyRest},
      {kInOptimizer, "mu", "nu", kAnyRest},
      {kInOptimizer, "m", "v", ""},
  };
  std::string before;
  std::string found;
  std::string after;
  for (const MomentNames& names : kNames) {
    if (!RE2::FullMatch(name, names.pattern, &before, &found, &after)) continue;
    const bool is_second = found == names.second;
    return Moment{is_second, absl::StrCat(before, is_second ? names.first : names.second, after),
                  names.is_sure};
  }
  return std::nullopt;
}

DirectionStatistics MeasureStep(const MomentChunk& first, const MomentChunk& second) {
  constexpr float kEpsilon = 1e-8F;
  const MomentChunk& either = first.values.empty() ? second : first;
  const size_t count = either.values.size() / WidthOf(either.type);
  DirectionStatistics statistics;
  for (size_t at = 0; at < count; at += kBatch) {
    auto [steps, rounded_steps] = BatchOf(first, at, 0);
    const auto [v, rounded_v] = BatchOf(second, at, 1);
    if (first.values.empty()) {
      for (size_t i = 0; i < kBatch; ++i) steps[i] = rounded_steps[i] = std::sqrt(v[i]);
    }
    for (size_t i = 0; i < kBatch; ++i) {
      steps[i] /= std::sqrt(v[i]) + kEpsilon;
      rounded_steps[i] /= std::sqrt(rounded_v[i]) + kEpsilon;
    }
    const size_t size = std::min(kBatch, count - at);
    statistics += MeasureError({steps.data(), size}, {rounded_steps.data(), size});
  }
  return statistics;
}

}  // namespace mxq::checkpoint
