// A matrix that engines would take for the weight of a Linear layer.
#pragma once

#include <cstdint>
#include <string>

namespace mxq::checkpoint {

struct Linear {
  std::string module;  // "M" for "M.weight".
  std::string tensor;  // What holds it in the source. Fused experts share one.
  int64_t rows = 0;
  int64_t cols = 0;
  bool is_float = true;
  std::string skipped;  // Why it stays unquantized. Empty if it does not.

  bool quantized() const { return skipped.empty(); }
};

}  // namespace mxq::checkpoint
