#include "mxq/checkpoint/safetensors/view.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "mxq/checkpoint/safetensors/floats.h"

namespace mxq::checkpoint {
namespace {

TEST(TransposedTest, GivesAnyRangeOfValues) {
  constexpr int kMatrices = 2;
  constexpr int kRows = 35;
  constexpr int kCols = 6;
  std::vector<uint16_t> values(kMatrices * kRows * kCols);
  std::iota(values.begin(), values.end(), 0);
  const auto read = [&](int64_t at, std::span<std::byte> into) {
    std::memcpy(into.data(), &values[at / 2], into.size());
    return absl::OkStatus();
  };
  const View matrices = {
      {"x", StoredType::kBf16, {kMatrices, kRows, kCols}}, 2 * std::ssize(values), read};

  for (const std::vector<int>& order : {std::vector{0, 1, 2, 3, 4, 5}, {0, 2, 4, 1, 3, 5}}) {
    std::vector<uint16_t> want;
    for (int line = 0; line < kMatrices * kCols; ++line) {
      for (int row = 0; row < kRows; ++row) {
        want.push_back((line / kCols * kRows + row) * kCols + order[line % kCols]);
      }
    }
    const View view = Transposed(matrices, /*interleaved=*/order[1]);
    for (size_t first = 0; first < want.size(); first += 7) {
      for (size_t count = 0; first + count <= want.size(); count += 5) {
        std::vector<uint16_t> got(count);
        ASSERT_TRUE(view.read(2 * first, std::as_writable_bytes(std::span(got))).ok());
        ASSERT_THAT(got, testing::ElementsAreArray(&want[first], count));
      }
    }
  }
}

float WidenOne(StoredType type, uint16_t code) {
  float value = 0;
  Widen(type, reinterpret_cast<const std::byte*>(&code), {&value, 1});
  return value;
}

TEST(FloatsTest, WidensEveryCode) {
  struct Format {
    StoredType type;
    int mantissa_bits;
    int bias;
    int largest;
  };
  for (const auto [type, mantissa_bits, bias, largest] :
       {Format{StoredType::kF16, 10, 15, 0x7BFF}, Format{StoredType::kF8E4M3, 3, 7, 0x7E}}) {
    const int sign = 1 << (BitsOf(type) - 1);
    for (int code = 0; code <= largest; ++code) {
      const int exponent = code >> mantissa_bits;
      const int mantissa = code % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
      const double want = std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
      ASSERT_EQ(WidenOne(type, code), want);
      ASSERT_EQ(WidenOne(type, code | sign), -want);
    }
    EXPECT_TRUE(std::isnan(WidenOne(type, sign - 1)));
  }
  EXPECT_EQ(WidenOne(StoredType::kF16, 0xFC00), -INFINITY);
  EXPECT_EQ(WidenOne(StoredType::kF8E8M0, 0), 0x1p-127F);
}

}  // namespace
}  // namespace mxq::checkpoint
