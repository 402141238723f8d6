find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# As mxq_program, but in build/tests.
function(mxq_test_program name)
  mxq_program(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# The same for a GoogleTest program, whose tests CTest runs.
function(mxq_test name)
  mxq_test_program(${name} ${ARGN} GTest::gmock_main)
  # Tests spend their time in the libraries, and build much faster this way.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()

mxq_library(test_support
  SOURCES
    reference/block_coder.cc reference/numbers.cc reference/oracle.cc reference/product.cc
    harness/compare.cc harness/guarded_run.cc harness/inputs.cc harness/plain_form.cc
  PUBLIC mxq::device)
mxq_library(backend_test SOURCES harness/backend_test.cc PUBLIC mxq::test_support GTest::gmock)
mxq_library(test_backends
  SOURCES harness/backends.cc
  PUBLIC mxq::backend_test mxq::backends mxq::cpu
  PRIVATE hwy::hwy)
target_compile_definitions(mxq_test_backends PRIVATE MXQ_FIRST_GPU="${MXQ_GPU_PLATFORM}:0")

# These run on this machine's back ends, and on the emulator.
add_library(mxq_conformance OBJECT
  kernels/codecs_test.cc kernels/device_groups_test.cc kernels/exhaustive_test.cc
  kernels/formats_test.cc kernels/fusions_test.cc
  kernels/known_answers_test.cc kernels/matmul_test.cc kernels/shapes_test.cc)
mxq_configure(mxq_conformance)
target_compile_options(mxq_conformance PRIVATE -O1)
target_link_libraries(mxq_conformance PUBLIC mxq::backend_test)

mxq_test(conformance_test LINK mxq_conformance mxq::test_backends)
mxq_test(large_test SOURCES kernels/large_test.cc LINK mxq::test_backends)
mxq_test(engine_test
  SOURCES
    kernels/sharing_test.cc plan/matmul_cutter_test.cc
    engine/free_ranges_test.cc engine/pipeline_test.cc engine/self_test_test.cc
    engine/staging_test.cc
    base/copy_test.cc base/host_test.cc plan/matmul_plan_test.cc plan/plan_test.cc
    server/intake_test.cc
  LINK mxq::test_backends mxq::resources)
mxq_test(client_test
  SOURCES
    client/client_test.cc client/janitor_test.cc client/matmul_test.cc client/remote_test.cc
    proto/payload_test.cc
  LINK mxq::test_backends mxq::client mxq::embedded mxq::proto mxq::server)
mxq_test_program(faulty_server SOURCES server/faulty_server.cc LINK mxq::server mxq::backends)
if(MXQ_HAS_GPU)
  mxq_test(launch_test SOURCES kernels/launch_test.cc LINK mxq::test_backends mxq::kernels)
endif()
if(MXQ_HAS_CUDA)
  add_test(NAME OutsideProject.BuildsWithInstalledKernels
    COMMAND ${CMAKE_COMMAND} -DBUILD_DIR=${PROJECT_BINARY_DIR}
            -DCUDA_COMPILER=${CMAKE_CUDA_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/install.cmake)
endif()

add_subdirectory(bench)
add_subdirectory(checkpoint)
add_subdirectory(fuzz)
add_subdirectory(faults)
add_subdirectory(soak)
if(NOT MXQ_HIP) # Its stand-in for HIP would meet the real one.
  add_subdirectory(emulator)
endif()
