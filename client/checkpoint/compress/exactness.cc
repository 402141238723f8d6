#include "mxq/client/checkpoint/compress/exactness.h"

#include <cstdint>
#include <cstring>
#include <limits>

#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Smaller tensors are norms, biases and counters: they matter much and weigh little.
constexpr int64_t kLeastLossyValues = 65536;

// Optimizers divide by these. MXFP8 flushes what is 2^18 below its block's largest value, which a
// gradient 500 times smaller than its neighbour's is once it has been squared.
bool IsSecondMoment(const std::string& name) {
  static const RE2 kNames(
      R"((?i)exp_avg_sq|second_moment|square_avg|acc_delta|exp_inf|running_var|variance|)"
      R"((^|[./:])(nu|sum|v_?hat|v_row|v_col|adam_v|velocity|state2|moment2)($|[./:_])|)"
      // A bare "v" could be attention's.
      R"((^|[./:])v$|(^|[./:])(opt|adam|state)\w*[./:](.*[./:])?v[./:]|^v[./:])");
  return RE2::PartialMatch(name, kNames);
}

// Rounding the scale or the offset of a weight that is already quantized moves its whole block.
bool IsScale(const std::string& name) {
  static const RE2 kNames(
      R"((?i)(^|[./:_])(scales?(_inv|_2)?|zeros?|zero_points?|absmax|biases)$)");
  return RE2::PartialMatch(name, kNames);
}

template <typename Bits>
bool AnyAboveSignBit(std::span<const std::byte> values) {
  constexpr Bits kSignBit = std::numeric_limits<Bits>::max() / 2 + 1;
  for (size_t at = 0; at < values.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, &values[at], sizeof(bits));
    if (bits > kSignBit) return true;
  }
  return false;
}

}  // namespace

std::optional<std::string> ReasonToKeep(const StoredTensor& tensor) {
  const std::optional<Dtype> dtype = AsDtype(tensor.type);
  if (!dtype) return "not bf16, f16 or f32";
  if (tensor.bytes / SizeOf(*dtype) < kLeastLossyValues) return "fewer than 65,536 values";
  if (IsSecondMoment(tensor.name)) return "named like a second moment";
  if (IsScale(tensor.name)) return "named like a scale";
  return std::nullopt;
}

std::optional<std::string> ReasonToKeep(const Statistics& statistics, bool has_negative) {
  if (statistics.nonfinite_blocks() > 0) return "holds NaN or Inf";
  if (!has_negative && statistics.rowwise.flushed_values > 0) {
    return "never negative, and a nonzero would become zero";
  }
  return std::nullopt;
}

bool HasNegative(std::span<const std::byte> values, Dtype dtype) {
  return dtype == Dtype::kF32 ? AnyAboveSignBit<uint32_t>(values)
                              : AnyAboveSignBit<uint16_t>(values);
}

}  // namespace mxq::checkpoint
