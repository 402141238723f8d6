// A launch's tensor scales, whether it is given them or finds them.
#pragma once

#include <atomic>
#include <vector>

#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/plan/buffers.h"

namespace mxq::cpu {

class GroupScales {
 public:
  GroupScales(const Plan& plan, const Buffers& buffers)
      : given_(plan.Reads(Part::kTensorScales)
                   ? static_cast<const float*>(buffers.inputs[Part::kTensorScales])
                   : nullptr),
        maxima_(plan.Writes(Part::kTensorScales) || plan.Writes(Part::kMaxima) ? plan.group_count()
                                                                               : 0) {}

  bool are_sought() const { return !maxima_.empty(); }

  // From any thread, before the first call of the two below.
  void Raise(int group, float largest) {
    std::atomic<float>& maximum = maxima_[group];
    for (float known = maximum;
         known < largest && !maximum.compare_exchange_weak(known, largest);) {
    }
  }

  float operator[](int group) const {
    if (given_ != nullptr) return given_[group];
    return are_sought() ? TensorScaleFor(maxima_[group]) : 1;
  }

  void Store(const Plan& plan, const Buffers& buffers) const {
    const bool as_maxima = plan.Writes(Part::kMaxima);
    auto* to =
        static_cast<float*>(buffers.outputs[as_maxima ? Part::kMaxima : Part::kTensorScales]);
    for (const float maximum : maxima_) *to++ = as_maxima ? maximum : TensorScaleFor(maximum);
  }

 private:
  const float* const given_;
  std::vector<std::atomic<float>> maxima_;
};

}  // namespace mxq::cpu
