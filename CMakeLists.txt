cmake_minimum_required(VERSION 3.25)
project(mxq VERSION 0.1.0 DESCRIPTION "MXFP8 quantization over gRPC" LANGUAGES C CXX)

set(MXQ_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (if nvcc is found)")
option(MXQ_HIP "Build the HIP back end instead" OFF)
option(MXQ_TESTS "Build tests and benchmarks" ON)
option(MXQ_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(proto)
add_subdirectory(client/cpp)
if(NOT PROJECT_IS_TOP_LEVEL)
  # Another project gets the libraries alone, and builds those that it links.
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
  return()
endif()

add_subdirectory(checkpoint)
add_subdirectory(client/cli)
add_subdirectory(server)
include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(MXQ_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
