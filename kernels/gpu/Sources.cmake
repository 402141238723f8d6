# One source for CUDA, for HIP, and for the emulator of the tests.

# The bytes that these give follow from each single rounding, so no multiply may fuse with an add.
set(MXQ_UNFUSED_SOURCES float_scaled.cu fp4_strips.cu fp4_tiles.cu)
set(MXQ_KERNEL_SOURCES
  blocks.cu compare_codecs.cu dequantize_strips.cu dequantize_tiles.cu groups.cu matmul_tiles.cu
  quantize_gated.cu quantize_tiles.cu sums.cu ${MXQ_UNFUSED_SOURCES})
set(MXQ_LAUNCH_SOURCES
  arguments.cc codecs.cc launch.cc launch_groups.cc launch_matmul.cc matmul_routes.cc)
