get_target_property(libraries mxq LINK_LIBRARIES)
mxq_test_program(faulty_mxq SOURCES faulty_mxq.cc $<TARGET_OBJECTS:mxq> LINK ${libraries} mxq::device)

# These use no gRPC, so that ThreadSanitizer sees all of their synchronization.
mxq_test(stress_test
  SOURCES engine_faults_test.cc races_test.cc
  LINK mxq::backend_test mxq::resources mxq::cpu)

add_library(failing_libc MODULE failing_libc.cc)
mxq_configure(failing_libc)
set_target_properties(failing_libc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
