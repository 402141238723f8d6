// The tile kernels that have no gated activation.

#include "mxq/kernels/gpu/quantize_tile.cuh"

namespace mxq::gpu {
namespace {

template <typename Meter>
Error LaunchUnfused(const QuantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    return arguments.matrix.aligned
               ? LaunchTiles<type.value, Codec, FusedStep::kNone, true, Meter>(arguments, stream)
               : LaunchTiles<type.value, Codec, FusedStep::kNone, false, Meter>(arguments, stream);
  });
}

}  // namespace

Error QuantizeTiles(const QuantizeArguments& arguments, Stream stream) {
  switch (arguments.step) {
    case FusedStep::kNone:
      return arguments.report_errors ? LaunchUnfused<ErrorMeter>(arguments, stream)
                                     : LaunchUnfused<NoMeter>(arguments, stream);
    case FusedStep::kActivation:
      return LaunchFusedTiles<FusedStep::kActivation>(arguments, stream);
    case FusedStep::kBackward:
      return LaunchFusedTiles<FusedStep::kBackward>(arguments, stream);
    default:
      return QuantizeGatedTiles(arguments, stream);
  }
}

}  // namespace mxq::gpu
