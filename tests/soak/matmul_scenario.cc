#include <array>
#include <numeric>
#include <string_view>
#include <vector>

#include "mxq/proto/mapping.h"
#include "mxq/tests/soak/scenarios.h"

namespace mxq::soak {
namespace {

constexpr int64_t kDepth = 2 * kBlockSize;

// Small integers under scales of 1 and 2, so that sums are exact in any order.
std::vector<float> DrawOperand(test::Random& random, int64_t rows, v1::Operand& data,
                               v1::Operand& scales) {
  constexpr std::array<char, 4> kCodes = {0x00, 0x38, 0x40, 0x44};  // 0 to 3 in e4m3.
  std::vector<float> values;
  for (int64_t block = 0; block < rows * kDepth / kBlockSize; ++block) {
    const uint64_t exponent = random() % 2;
    scales.mutable_content()->push_back(static_cast<char>(127 + exponent));
    for (uint64_t i = 0, bits = random(); i < kBlockSize; ++i, bits /= 4) {
      data.mutable_content()->push_back(kCodes[bits % 4]);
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
  v1::MatmulRequest request;
  ToProto(MatmulPlan::Create({{{m, kDepth}}, {{n, kDepth}}}).value(), *request.mutable_spec());
  const auto a = DrawOperand(random, m, *request.mutable_a_data(), *request.mutable_a_scales());
  const auto b = DrawOperand(random, n, *request.mutable_b_data(), *request.mutable_b_scales());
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
