// From a thread's sums to the product in memory.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/product.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// The consecutive lines of `b`, and so columns of the product, that a thread works on.
inline constexpr int kQuad = 4;

template <Dtype kType>
MXQ_DEVICE void StoreQuadAs(void* values, int64_t index, int count, const FloatsOf<kQuad>& sums) {
  const Values<kType, kQuad> quad = Narrow<kType>(sums);
  Stored<kType>* to = static_cast<Stored<kType>*>(values) + index;
  if (count >= kQuad && reinterpret_cast<uintptr_t>(to) % sizeof(quad) == 0) {
    return quad.template Store<true>(to, kQuad);
  }
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (i < count) to[i] = quad.item(i);
  }
}

// Leaves out what is past the edges of the band's group. `factor` is the band's.
MXQ_DEVICE void StoreQuad(const Product& product, const ProductBand& band, int a_line, int b_line,
                          float factor, FloatsOf<kQuad> sums) {
  if (a_line >= band.a.lines) return;
#pragma unroll
  for (float& sum : sums.at) sum *= factor;
  const int64_t index = band.IndexOf(a_line, b_line);
  if (product.dtype == Dtype::kF32) {
    StoreQuadAs<Dtype::kF32>(product.values, index, band.b.lines - b_line, sums);
  } else {
    StoreQuadAs<Dtype::kBf16>(product.values, index, band.b.lines - b_line, sums);
  }
}

}  // namespace mxq::gpu
