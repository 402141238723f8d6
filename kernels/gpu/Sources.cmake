# One source for CUDA, for HIP, and for the emulator of the tests.

set(MXQ_KERNEL_SOURCES
  blocks.cu compare_codecs.cu dequantize_tiles.cu groups.cu matmul_tiles.cu
  quantize_gated.cu quantize_tiles.cu sums.cu)
set(MXQ_LAUNCH_SOURCES codecs.cc launch.cc launch_groups.cc launch_matmul.cc matmul_routes.cc)
