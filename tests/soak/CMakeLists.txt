mxq_test_program(soak_load
  SOURCES caller.cc case.cc connection.cc main.cc matmul_scenario.cc scenarios.cc
  LINK mxq::proto mxq::test_support absl::flags absl::flags_parse)
target_compile_options(soak_load PRIVATE -O1)
