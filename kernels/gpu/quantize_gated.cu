// The tile kernels that have a gated activation. They are apart so that they compile side by side.

#include "mxq/kernels/gpu/quantize_tile.cuh"

namespace mxq::gpu {

Error QuantizeGatedTiles(const QuantizeArguments& arguments, Stream stream) {
  switch (arguments.step) {
    case FusedStep::kGated:
      return LaunchFusedTiles<FusedStep::kGated>(arguments, stream);
    case FusedStep::kGatedBackward:
      return LaunchFusedTiles<FusedStep::kGatedBackward>(arguments, stream);
    case FusedStep::kPairedBackward:
      return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
        // The second half of f32 would not fit in shared memory, so no plan asks for it.
        constexpr Dtype kType = type.value == Dtype::kF32 ? Dtype::kBf16 : type.value;
        return LaunchTiles<kType, Codec, FusedStep::kPairedBackward, true, NoMeter>(arguments,
                                                                                    stream);
      });
    case FusedStep::kOss:
      return LaunchFusedTiles<FusedStep::kOss>(arguments, stream);
    default:
      return LaunchFusedTiles<FusedStep::kOssBackward>(arguments, stream);
  }
}

}  // namespace mxq::gpu
