// The last step of dbias, on a host.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace mxq {

// Adds one group's bands in fp64, first to last. GPUs add in the same order, so the result does not
// depend on who adds them, or on how many arrive at a time.
class DbiasSum {
 public:
  explicit DbiasSum(int64_t cols) : sums_(cols) {}

  void Add(const float* band_sums, int64_t bands) {
    for (int64_t band = 0; band < bands; ++band) {
      for (double& sum : sums_) sum += *band_sums++;
    }
  }

  // Writes the group's dbias, and starts the next group.
  void Finish(float* dbias) {
    std::ranges::transform(sums_, dbias, [](double sum) { return static_cast<float>(sum); });
    std::ranges::fill(sums_, 0.0);
  }

 private:
  std::vector<double> sums_;
};

}  // namespace mxq
