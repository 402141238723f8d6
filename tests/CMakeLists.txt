find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# mxq_test(name SOURCES ... LINK ...) declares a GoogleTest program in build/tests.
function(mxq_test name)
  mxq_program(${name} ${ARGN} GTest::gmock_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Tests spend their time in the libraries, and build much faster this way.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()
add_subdirectory(checkpoint)
