// Seeded inputs for tests and benchmarks.
#pragma once

#include <cstdint>
#include <random>
#include <string>

#include "mxq/kernels/plan/plan.h"
#include "mxq/tests/reference/oracle.h"

namespace mxq::test {

using reference::Bytes;
using reference::Parts;
using Random = std::mt19937_64;

Bytes Gaussian(Dtype dtype, int64_t count, uint64_t seed);

// Stretches of Gaussian values at every magnitude, of zeros, and if `seed` is even, of random
// bits, NaN and Inf included.
Bytes Wild(Dtype dtype, int64_t count, uint64_t seed);

Bytes RandomBytes(int64_t count, uint64_t seed);

// For quantize: wild values, or Gaussian ones under a fusion, for which only those have a stated
// accuracy. For dequantize: any bytes.
Parts InputsFor(const Plan& plan, uint64_t seed);

// Any mode that can be cut, with up to `max_groups` groups that each have up to `max_rows` rows.
QuantizeSpec RandomSpec(Random& random, int max_groups, int64_t max_rows, int64_t max_cols);

// Likewise, with device groups, transposed data or both.
QuantizeSpec RandomWholeSpec(Random& random, int max_groups, int64_t max_rows, int64_t max_cols);

// For failure messages.
std::string Describe(const Plan& plan);

}  // namespace mxq::test
