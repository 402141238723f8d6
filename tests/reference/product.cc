#include "mxq/tests/reference/product.h"

#include <cstdint>

namespace mxq::reference {
namespace {

std::vector<double> Decode(const Encoding& encoding, const Parts& parts) {
  if (!parts[Part::kValues].empty()) return DecodeValues(Dtype::kBf16, parts[Part::kValues]);
  return DecodeValues(Dtype::kF32, Dequantize({encoding, Dtype::kF32}, parts));
}

double Dot(const double* x, int64_t x_stride, const double* y, int64_t y_stride, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += x[i * x_stride] * y[i * y_stride];
  return sum;
}

}  // namespace

std::vector<double> Multiply(const Encoding& a, const Parts& a_parts, const Encoding& b,
                             const Parts& b_parts) {
  const std::vector<double> a_values = Decode(a, a_parts);
  const std::vector<double> b_values = Decode(b, b_parts);
  const std::vector<int64_t> a_rows = GroupRows(a);
  const std::vector<int64_t> b_rows = GroupRows(b);
  const int64_t a_cols = a.shape.back();
  const int64_t b_cols = b.shape.back();
  const bool rowwise = a.direction == Direction::kRowwise;

  std::vector<double> product;
  const double* x = a_values.data();
  const double* y = b_values.data();
  for (size_t group = 0; group < a_rows.size(); ++group) {
    for (int64_t i = 0; i < (rowwise ? a_rows[group] : a_cols); ++i) {
      for (int64_t j = 0; j < (b.direction == Direction::kRowwise ? b_rows[group] : b_cols); ++j) {
        if (rowwise && b.direction == Direction::kColwise) {
          product.push_back(a_cols > 0 ? Dot(x + i * a_cols, 1, y + j, b_cols, a_cols) : 0);
        } else if (rowwise) {
          product.push_back(Dot(x + i * a_cols, 1, y + j * b_cols, 1, a_cols));
        } else {
          product.push_back(a_rows[group] > 0 ? Dot(x + i, a_cols, y + j, b_cols, a_rows[group])
                                              : 0);
        }
      }
    }
    x += a_rows[group] * a_cols;
    y += b_rows[group] * b_cols;
  }
  return product;
}

}  // namespace mxq::reference
