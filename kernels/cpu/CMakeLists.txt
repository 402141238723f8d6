set(CMAKE_UNITY_BUILD OFF) # Highway includes each file again for each instruction set.

mxq_library(cpu
  SOURCES
    dequantize.cc dequantize_by_factors.cc groups.cc matmul.cc quantize.cc quantize_float_scaled.cc
    quantize_fp4.cc scale_table.cc tasks.cc tile_codes.cc tile_scales.cc
  PUBLIC mxq::plan
  PRIVATE hwy::hwy)

# The kernels use vectors of a fixed 128 or 256 bits, so AVX-512 and SVE would add nothing, and the
# one-lane fall-back cannot run them. The GCC fault for which Highway shuns its 128-bit fall-back
# is in an operation that they do not use.
target_compile_definitions(mxq_cpu PUBLIC
  "HWY_DISABLED_TARGETS=((HWY_AVX2-1)|HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)"
  HWY_BROKEN_EMU128=0)
# Fused and unfused multiply-adds round differently; only explicit ones are wanted.
target_compile_options(mxq_cpu PRIVATE -ffp-contract=off)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*undefined")
  # With a check around each inlined vector operation, GCC takes minutes over these files.
  target_compile_options(mxq_cpu PRIVATE -fno-sanitize=undefined)
endif()
