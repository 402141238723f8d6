#include "mxq/tests/harness/compare.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/tests/harness/plain_form.h"

namespace mxq::test {
namespace {

constexpr double kTolerance = 1e-5;

template <typename... Args>
absl::Status Mismatch(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::DataLossError(absl::StrFormat(format, args...));
}

absl::Status CompareBytes(Part part, const Bytes& got, const Bytes& want) {
  if (got.size() != want.size()) {
    return Mismatch("%s has %d bytes, want %d", NameOf(part), got.size(), want.size());
  }
  if (got == want) return absl::OkStatus();
  const auto [at, wanted] = std::ranges::mismatch(got, want);
  return Mismatch("%s[%d] is %#04x, want %#04x", NameOf(part), at - got.begin(), *at, *wanted);
}

// `slack` is relative for sums. Beyond kTolerance, it also lets counts of values differ a little.
absl::Status CompareStatistics(const DirectionStatistics& got, const DirectionStatistics& want,
                               double slack) {
  const auto compare = [](const char* name, double a, double b, double allowed) {
    return std::abs(a - b) <= allowed ? absl::OkStatus()
                                      : Mismatch("%s is %g, want %g", name, a, b);
  };
  const auto sums = [&](const char* name, double DirectionStatistics::* field) {
    return compare(name, got.*field, want.*field, slack * want.*field);
  };
  const auto counts = [&](const char* name, uint64_t DirectionStatistics::* field) {
    return compare(name, got.*field, want.*field, slack > kTolerance ? 2 + slack * want.*field : 0);
  };
  MXQ_RETURN_IF_ERROR(compare("nonfinite_blocks", got.nonfinite_blocks, want.nonfinite_blocks, 0));
  MXQ_RETURN_IF_ERROR(sums("sum_squares", &DirectionStatistics::sum_squares));
  MXQ_RETURN_IF_ERROR(sums("sum_squared_error", &DirectionStatistics::sum_squared_error));
  MXQ_RETURN_IF_ERROR(sums("max_abs_error", &DirectionStatistics::max_abs_error));
  MXQ_RETURN_IF_ERROR(counts("clipped_values", &DirectionStatistics::clipped_values));
  return counts("flushed_values", &DirectionStatistics::flushed_values);
}

absl::Status CompareStatistics(const Statistics& got, const Statistics& want, double slack) {
  MXQ_RETURN_IF_ERROR(WithContext(CompareStatistics(got.rowwise, want.rowwise, slack), "rowwise"));
  return WithContext(CompareStatistics(got.colwise, want.colwise, slack), "colwise");
}

absl::Status CompareSums(const Fusion& fusion, Part part, const Parts& got,
                         const std::vector<reference::Sum>& want) {
  const std::vector<double> sums = reference::DecodeValues(Dtype::kF32, got[part]);
  if (sums.size() != want.size()) return Mismatch("%s has %d values", NameOf(part), sums.size());
  // A lone term near a root of an activation's slope has only the absolute accuracy of fp32.
  const double least = !fusion.backward ? 0 : (IsGated(fusion.activation) ? 1 : 0.1);
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto [value, magnitudes] = want[i];
    const double allowed = magnitudes > 0 ? kTolerance * std::max(magnitudes, least) : 0;
    const bool close =
        std::isfinite(value) ? std::abs(sums[i] - value) <= allowed : !std::isfinite(sums[i]);
    if (!close) return Mismatch("%s[%d] is %g, want %g", NameOf(part), i, sums[i], value);
  }
  return absl::OkStatus();
}

absl::Status CompareActivatedBlock(const reference::BlockCoder& coder,
                                   const reference::Block& block, const Bytes& got,
                                   const Bytes& want) {
  double largest = 0;
  for (int64_t i = 0; i < block.count; ++i) {
    largest = std::max(largest, std::abs(coder.ElementOf(want[block[i]])));
  }
  for (int64_t i = 0; i < block.count; ++i) {
    const uint8_t a = got[block[i]];
    const uint8_t b = want[block[i]];
    const double off = std::abs(coder.ElementOf(a) - coder.ElementOf(b));
    if (a == b || (std::abs(a - b) == 1 && std::isfinite(off)) || off <= kTolerance * largest) {
      continue;
    }
    return Mismatch("code %d is %#04x, want about %#04x", block[i], a, b);
  }
  return absl::OkStatus();
}

absl::Status CompareActivated(const QuantizeSpec& spec, Direction direction, const Parts& got,
                              const Parts& want) {
  const Encoding& encoding = spec.encoding;
  const Bytes got_codes = reference::Unpacked(encoding, got[reference::DataOf(direction)]);
  const Bytes want_codes = reference::Unpacked(encoding, want[reference::DataOf(direction)]);
  const Part scales = reference::ScalesOf(direction);
  if (got[scales].size() != want[scales].size()) return Mismatch("the scales have another size");
  const std::vector<reference::Block> blocks = reference::BlocksOf(encoding, direction);
  size_t off_by_one = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const int difference = std::abs(got[scales][i] - want[scales][i]);
    if (difference == 0) {
      MXQ_RETURN_IF_ERROR(
          CompareActivatedBlock(reference::BlockCoder(encoding), blocks[i], got_codes, want_codes));
    } else if ((difference > 1 && spec.rule != ScaleRule::kSearch) || blocks[i].count == 0 ||
               ++off_by_one > (blocks.size() + 9999) / 10000) {
      return Mismatch("%s[%d] is %d, want %d", NameOf(scales), i, got[scales][i], want[scales][i]);
    }
  }
  return absl::OkStatus();
}

// They follow one value, which may be a step of bf16 away.
absl::Status CompareActivatedSizes(Part part, const Parts& got, const Parts& want) {
  const auto close = [](double a, double b) { return std::abs(a - b) <= b * 0x1p-7; };
  return std::ranges::equal(reference::DecodeValues(Dtype::kF32, got[part]),
                            reference::DecodeValues(Dtype::kF32, want[part]), close)
             ? absl::OkStatus()
             : CompareBytes(part, got[part], want[part]);
}

}  // namespace

absl::Status CompareExactly(const Result& got, const Result& want) {
  for (const Part part : kAllParts) {
    MXQ_RETURN_IF_ERROR(CompareBytes(part, got.parts[part], want.parts[part]));
  }
  return CompareStatistics(got.statistics, want.statistics, kTolerance);
}

absl::Status CompareWithOracle(const Plan& plan, const Parts& inputs, const Result& got) {
  if (!plan.can_be_cut()) {
    const Plan plain = PlainPlan(plan, inputs);
    MXQ_ASSIGN_OR_RETURN(Parts outputs, PlainParts(plan, plain, got.parts));
    Parts read;
    for (const Part part : plan.inputs()) read[part] = inputs[part];
    MXQ_ASSIGN_OR_RETURN(read, PlainParts(plan, plain, std::move(read)));
    return CompareWithOracle(plain, read, {std::move(outputs), got.statistics});
  }
  const QuantizeSpec& spec = plan.spec();
  if (plan.operation() == Operation::kDequantize) {
    return CompareBytes(Part::kValues, got.parts[Part::kValues],
                        reference::Dequantize({spec.encoding, spec.dtype}, inputs));
  }
  reference::Quantized want = reference::Quantize(spec, inputs);
  MXQ_RETURN_IF_ERROR(CompareSums(spec.fusion, Part::kDbias, got.parts, want.dbias));
  MXQ_RETURN_IF_ERROR(
      CompareSums(spec.fusion, Part::kRowWeightsGradient, got.parts, want.weights_gradient));
  if (spec.fusion.activation == Activation::kNone) {
    want.parts[Part::kDbias] = got.parts[Part::kDbias];
    return CompareExactly(got, {std::move(want.parts), want.statistics});
  }
  for (const Part part : {Part::kTensorScales, Part::kMaxima})
    MXQ_RETURN_IF_ERROR(CompareActivatedSizes(part, got.parts, want.parts));
  if (plan.Writes(Part::kMaxima)) return absl::OkStatus();
  if (plan.Writes(Part::kTensorScales)) {
    Parts given = inputs;
    given[Part::kTensorScales] = got.parts[Part::kTensorScales];
    want = reference::Quantize(plan.With(TensorScales::kGiven).spec(), given);
  }
  for (const Direction direction : reference::DirectionsOf(spec.encoding.direction)) {
    MXQ_RETURN_IF_ERROR(CompareActivated(spec, direction, got.parts, want.parts));
  }
  // A last bit of an exponential can move a value by one step of its type, and its error with it.
  return CompareStatistics(got.statistics, want.statistics, 0.02);
}

}  // namespace mxq::test
