#include <array>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "mxq/proto/mapping.h"
#include "mxq/tests/soak/scenarios.h"

namespace mxq::soak {
namespace {

constexpr int64_t kDepth = 2 * kBlockSize;

// Small integers under scales of 1 and 2, so that sums are exact in any order.
std::vector<float> DrawOperand(test::Random& random, int64_t rows, Format format, v1::Operand& data,
                               v1::Operand& scales) {
  constexpr std::array<char, 4> kE4M3 = {0x00, 0x38, 0x40, 0x44};  // 0 to 3.
  constexpr std::array<char, 4> kE2M1 = {0, 2, 4, 5};
  const int64_t block = BlockFormatOf(format).block.cols;
  std::string& codes = *data.mutable_content();
  std::vector<float> values;
  while (std::ssize(values) < rows * kDepth) {
    const uint64_t exponent = random() % 2;
    scales.mutable_content()->push_back(
        format == Format::kNvfp4 ? kE4M3[1 + exponent] : static_cast<char>(127 + exponent));
    uint64_t bits = random();
    for (int64_t i = 0; i < block; ++i, bits /= 4) {
      if (format == Format::kMxfp8) {
        codes.push_back(kE4M3[bits % 4]);
      } else if (i % 2 == 0) {
        codes.push_back(kE2M1[bits % 4]);
      } else {
        codes.back() = static_cast<char>(codes.back() | kE2M1[bits % 4] << 4);
      }
      values.push_back(bits % 4 << exponent);
    }
  }
  return values;
}

}  // namespace

absl::Status Multiply(Caller& caller, const Case& /*work*/) {
  test::Random& random = caller.random();
  const int64_t m = 1 + random() % 24;
  const int64_t n = 1 + random() % 24;
  const Format format = std::array{Format::kMxfp8, Format::kMxfp4, Format::kNvfp4}[random() % 3];
  v1::MatmulRequest request;
  ToProto(MatmulPlan::Create({{{m, kDepth}}, {.shape = {n, kDepth}, .format = format}}).value(),
          *request.mutable_spec());
  const auto a = DrawOperand(random, m, Format::kMxfp8, *request.mutable_a_data(),
                             *request.mutable_a_scales());
  const auto b =
      DrawOperand(random, n, format, *request.mutable_b_data(), *request.mutable_b_scales());
  if (constexpr float kOne = 1; format == Format::kNvfp4)
    request.mutable_b_tensor_scales()->set_content(&kOne, sizeof(kOne));
  MXQ_ASSIGN_OR_RETURN(const auto response,
                       caller.Ask<v1::MatmulResponse>("Matmul", {Serialize(request)}));

  std::vector<float> product(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    const auto row = a.begin() + i / n * kDepth;
    product[i] = std::inner_product(row, row + kDepth, b.begin() + i % n * kDepth, 0.0F);
  }
  const std::string_view want(reinterpret_cast<const char*>(product.data()), m * n * sizeof(float));
  if (response.product().content() == want) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("a product of %d by %d is wrong", m, n));
}

}  // namespace mxq::soak
