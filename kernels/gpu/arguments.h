// From a plan and its buffers to the kernels' plain arguments. Not installed.
#pragma once

#include "mxq/kernels/gpu/codecs.h"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/plan/buffers.h"

namespace mxq::gpu {

// It holds references.
class LaunchArguments {
 public:
  LaunchArguments(const Plan& plan, const Buffers& buffers, const Codecs& codecs);

  bool has_group_table() const { return work_.table.groups != nullptr; }

  PlacingArguments ForPlacing() const;
  QuantizeArguments ForQuantizing() const;
  QuantizeArguments ForFindingMaxima() const;
  DequantizeArguments ForDequantizing() const;
  SumArguments ForSumming(Part output) const;

 private:
  const Plan& plan_;
  const Buffers& buffers_;
  const Matrix matrix_;
  const Work work_;
};

}  // namespace mxq::gpu
