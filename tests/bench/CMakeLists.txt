mxq_test_program(kernel_bench
  SOURCES cpu_timer.cc main.cc modes.cc
  LINK mxq::test_support mxq::backends mxq::cpu absl::flags absl::flags_parse)
if(MXQ_HAS_GPU)
  target_sources(kernel_bench PRIVATE gpu_timer.cc)
  target_link_libraries(kernel_bench PRIVATE mxq::gpu)
endif()

mxq_test_program(tcp_bench SOURCES tcp_bench.cc LINK Threads::Threads)

if(MXQ_HAS_CUDA)
  add_library(matmul_shim MODULE matmul_shim.cc)
  target_link_libraries(matmul_shim PRIVATE mxq::kernels)
  set_target_properties(matmul_shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  mxq_configure(matmul_shim)
endif()
