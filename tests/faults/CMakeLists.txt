add_library(failing_files MODULE failing_files.cc)
mxq_configure(failing_files)
target_link_libraries(failing_files PRIVATE ${CMAKE_DL_LIBS})

get_target_property(libraries mxq LINK_LIBRARIES)
mxq_program(faulty_mxq SOURCES faulty_mxq.cc $<TARGET_OBJECTS:mxq> LINK ${libraries} mxq::cpu)

set_target_properties(failing_files faulty_mxq PROPERTIES
  PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# These use no gRPC, so that ThreadSanitizer sees all of their synchronization.
mxq_test(stress_test
  SOURCES engine_faults_test.cc races_test.cc
  LINK mxq::backend_test mxq::admission mxq::cpu)
