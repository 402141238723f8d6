mxq_library(kernels
  SOURCES blocks.cu dequantize_tiles.cu groups.cu launch.cc quantize_tiles.cu
  PUBLIC mxq::plan CUDA::cudart_static)

mxq_library(gpu SOURCES gpu_device.cc job_queue.cc PUBLIC mxq::device mxq::kernels)
target_compile_definitions(mxq_gpu PUBLIC MXQ_GPU_PLATFORM="cuda")
