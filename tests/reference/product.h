// The grouped product, in doubles, of what the oracle dequantizes.
#pragma once

#include <vector>

#include "mxq/tests/reference/oracle.h"

namespace mxq::reference {

// The operands fit together.
std::vector<double> Multiply(const Encoding& a, const Parts& a_parts, const Encoding& b,
                             const Parts& b_parts);

}  // namespace mxq::reference
