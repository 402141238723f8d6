#include "mxq/checkpoint/compress/planes.h"

#include <array>
#include <cstdint>
#include <limits>
#include <numeric>

#include "mxq/checkpoint/compress/words.h"

namespace mxq::checkpoint {
namespace {

template <typename Word>
constexpr int kBitsOf = std::numeric_limits<Word>::digits;

// The eight bits after the first, which in bf16 and fp32 are the exponent.
template <typename Word>
uint8_t ExponentOf(Word word) {
  return static_cast<Word>(word << 1) >> (kBitsOf<Word> - 8);
}

// Where the values of each exponent start, once sorted.
template <typename Word>
std::array<uint32_t, 256> StartsOf(Words<const Word> words) {
  std::array<uint32_t, 256> starts = {};
  for (size_t i = 0; i < words.size(); ++i) ++starts[ExponentOf(words[i])];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
  return starts;
}

// 0, -1, 1, -2 become 0, 1, 2, 3, so that the high bytes of a small difference are zero.
template <typename Word>
Word Fold(Word difference) {
  return difference << 1 ^ -(difference >> (kBitsOf<Word> - 1));
}

template <typename Word>
Word Unfold(Word folded) {
  return folded >> 1 ^ -(folded & 1);
}

}  // namespace

void SplitPlanes(std::span<const std::byte> values, int width, std::span<std::byte> planes) {
  WithWord(width, [&]<typename Word>(Word) {
    const std::byte* const from = values.data();
    const size_t count = values.size() / sizeof(Word);
    for (size_t plane = 0; plane < sizeof(Word); ++plane) {
      std::byte* const to = planes.data() + plane * count;
      for (size_t i = 0; i < count; ++i) to[i] = from[i * sizeof(Word) + plane];
    }
  });
}

void JoinPlanes(std::span<const std::byte> planes, int width, std::span<std::byte> values) {
  WithWord(width, [&]<typename Word>(Word) {
    const std::byte* const from = planes.data();
    std::byte* const to = values.data();
    const size_t count = values.size() / sizeof(Word);
    for (size_t i = 0; i < count; ++i) {
      for (size_t plane = 0; plane < sizeof(Word); ++plane) {
        to[i * sizeof(Word) + plane] = from[plane * count + i];
      }
    }
  });
}

void SplitRotated(std::span<const std::byte> values, int /*width*/, std::span<std::byte> planes) {
  const size_t count = values.size() / 2;
  const std::byte* const from = values.data();
  std::byte* const noise = planes.data();
  std::byte* const exponents = noise + count;
  for (size_t i = 0; i < count; ++i) {
    const std::byte low = from[2 * i];
    const std::byte high = from[2 * i + 1];
    noise[i] = low << 1 | high >> 7;
    exponents[i] = high << 1 | low >> 7;
  }
}

void JoinRotated(std::span<const std::byte> planes, int /*width*/, std::span<std::byte> values) {
  const size_t count = values.size() / 2;
  const std::byte* const from = planes.data();
  std::byte* const to = values.data();
  for (size_t i = 0; i < count; ++i) {
    const std::byte noise = from[i];
    const std::byte exponent = from[count + i];
    to[2 * i] = noise >> 1 | exponent << 7;
    to[2 * i + 1] = exponent >> 1 | noise << 7;
  }
}

void Subtract(std::span<const std::byte> values, std::span<const std::byte> base, int width,
              std::span<std::byte> differences) {
  WithWord(width, [&]<typename Word>(Word) {
    const Words<const Word> now(values);
    const Words<const Word> before(base);
    const Words<Word> sorted(differences);
    std::array next = StartsOf(before);
    for (size_t i = 0; i < now.size(); ++i) {
      sorted.Set(next[ExponentOf(before[i])]++, Fold<Word>(now[i] - before[i]));
    }
  });
}

void AddDifferences(std::span<const std::byte> differences, int width, std::span<std::byte> base) {
  WithWord(width, [&]<typename Word>(Word) {
    const Words<const Word> sorted(differences);
    const Words<Word> words(base);
    std::array next = StartsOf(Words<const Word>(base));
    for (size_t i = 0; i < words.size(); ++i) {
      words.Set(i, words[i] + Unfold(sorted[next[ExponentOf(words[i])]++]));
    }
  });
}

}  // namespace mxq::checkpoint
