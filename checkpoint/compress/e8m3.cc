#include "mxq/checkpoint/compress/e8m3.h"

#include "mxq/checkpoint/compress/words.h"

namespace mxq::checkpoint {
namespace {

// How far a value's bits stand below those of the same fp32.
template <typename Word>
constexpr int kShiftOf = 32 - 8 * sizeof(Word);

template <typename Word>
void Encode(Words<const Word> values, std::byte* exponents) {
  std::byte* const rests = exponents + values.size();
  const auto take = [&](size_t i) {
    const uint32_t bits = RoundToE8M3(uint32_t{values[i]} << kShiftOf<Word>);
    exponents[i] = static_cast<std::byte>(bits >> 23);
    return static_cast<std::byte>((bits >> 28 & 8) | (bits >> 20 & 7));
  };
  const size_t pairs = values.size() / 2;
  for (size_t i = 0; i < pairs; ++i) rests[i] = take(2 * i) | take(2 * i + 1) << 4;
  if (values.size() % 2 != 0) rests[pairs] = take(2 * pairs);
}

template <typename Word>
void Decode(const std::byte* exponents, Words<Word> values) {
  const std::byte* const rests = exponents + values.size();
  const auto put = [&](size_t i, std::byte half) {
    const auto rest = static_cast<uint32_t>(half);
    const uint32_t bits =
        (rest & 8) << 28 | static_cast<uint32_t>(exponents[i]) << 23 | (rest & 7) << 20;
    values.Set(i, bits >> kShiftOf<Word>);
  };
  const size_t pairs = values.size() / 2;
  for (size_t i = 0; i < pairs; ++i) {
    const std::byte both = rests[i];
    put(2 * i, both);
    put(2 * i + 1, both >> 4);
  }
  if (values.size() % 2 != 0) put(2 * pairs, rests[pairs]);
}

}  // namespace

void EncodeE8M3(std::span<const std::byte> values, int width, std::span<std::byte> payload) {
  if (width == 2) return Encode(Words<const uint16_t>(values), payload.data());
  Encode(Words<const uint32_t>(values), payload.data());
}

void DecodeE8M3(std::span<const std::byte> payload, int width, std::span<std::byte> values) {
  if (width == 2) return Decode(payload.data(), Words<uint16_t>(values));
  Decode(payload.data(), Words<uint32_t>(values));
}

}  // namespace mxq::checkpoint
