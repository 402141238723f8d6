get_target_property(libraries mxq LINK_LIBRARIES)
mxq_test_program(faulty_mxq SOURCES faulty_mxq.cc $<TARGET_OBJECTS:mxq> LINK ${libraries} mxq::device)

# These use no gRPC, so that ThreadSanitizer sees all of their synchronization.
mxq_test(stress_test
  SOURCES engine_faults_test.cc races_test.cc
  LINK mxq::backend_test mxq::resources mxq::cpu)
