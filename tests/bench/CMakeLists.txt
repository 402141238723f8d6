mxq_test_program(kernel_bench
  SOURCES cpu_timer.cc main.cc modes.cc
  LINK mxq::test_support mxq::backends mxq::cpu absl::flags absl::flags_parse)
if(MXQ_HAS_GPU)
  target_sources(kernel_bench PRIVATE gpu_timer.cc)
  target_link_libraries(kernel_bench PRIVATE mxq::gpu)
endif()

mxq_test_program(tcp_bench SOURCES tcp_bench.cc LINK Threads::Threads)
