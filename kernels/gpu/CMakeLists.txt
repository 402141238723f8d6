include(Sources.cmake)
set(CMAKE_UNITY_BUILD OFF) # Kernels take long to compile, and do so side by side.

mxq_library(kernels SOURCES ${MXQ_KERNEL_SOURCES} ${MXQ_LAUNCH_SOURCES} PUBLIC mxq::plan)
if(MXQ_HAS_CUDA)
  target_link_libraries(mxq_kernels PUBLIC CUDA::cudart_static)
  set_source_files_properties(${MXQ_UNFUSED_SOURCES} PROPERTIES COMPILE_OPTIONS --fmad=false)
  set(with_wgmma tensor_cores/multiply_sheets.cu tensor_cores/on_chip.cu)
  target_sources(mxq_kernels PRIVATE tensor_cores/decode_sheets.cu ${with_wgmma})
  # Hopper's wgmma needs code of its own, which the driver prefers to that for plain sm_90.
  if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)(90(-real)?|native|all|all-major)(;|$)")
    set_source_files_properties(${with_wgmma} PROPERTIES
      COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
  endif()
else()
  target_link_libraries(mxq_kernels PUBLIC mxq::hip_runtime)
  # A kernel has a stack frame only if it spills to scratch memory.
  set_source_files_properties(${MXQ_KERNEL_SOURCES} PROPERTIES
    LANGUAGE HIP
    COMPILE_OPTIONS "-fno-strict-aliasing;-Xarch_device;-Wframe-larger-than=0")
  set_property(SOURCE ${MXQ_UNFUSED_SOURCES} APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
endif()
