# kernels/gpu, compiled by the host's compiler against a stand-in for HIP, under sanitizers.

find_package(Boost CONFIG REQUIRED COMPONENTS context)
include(${PROJECT_SOURCE_DIR}/kernels/gpu/Sources.cmake)

set(sanitize -fsanitize=address,alignment,bounds,shift -fno-sanitize-recover=all)

mxq_library(emulator
  SOURCES executor.cc instructions.cc runtime.cc
  PUBLIC mxq::plan
  PRIVATE mxq::test_support Boost::context)
target_include_directories(mxq_emulator PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_options(mxq_emulator PUBLIC ${sanitize})

list(TRANSFORM MXQ_KERNEL_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/kernels/gpu/ OUTPUT_VARIABLE kernels)
set_source_files_properties(${kernels} executor_test.cc PROPERTIES
  LANGUAGE CXX
  COMPILE_OPTIONS "-O1;-g1;-fno-strict-aliasing;-ffp-contract=off;-Wno-unknown-pragmas;${sanitize}")

list(TRANSFORM MXQ_LAUNCH_SOURCES PREPEND kernels/gpu/ OUTPUT_VARIABLE host)
list(APPEND host engine/devices/gpu_device.cc engine/devices/job_queue.cc engine/devices/open_device.cc)
list(TRANSFORM host PREPEND ${PROJECT_SOURCE_DIR}/)

# Of the other architectures, gfx90a is gfx942 with the integer codec.
foreach(architecture IN ITEMS gfx942 gfx950)
  mxq_library(${architecture} SOURCES ${kernels} ${host} PUBLIC mxq::emulator mxq::device mxq::cpu)
  target_compile_definitions(mxq_${architecture}
    PUBLIC __HIP_PLATFORM_AMD__
    PRIVATE __${architecture}__ MXQ_GPU_PLATFORM="hip")
endforeach()

mxq_test(emulated_gfx942 SOURCES backends.cc LINK mxq_conformance mxq::gfx942)
mxq_test(emulated_faults SOURCES executor_test.cc LINK mxq::emulator)

mxq_test_program(emulated_server SOURCES ${PROJECT_SOURCE_DIR}/server/main.cc LINK mxq::server mxq::gfx942)

# For scripts/test --full.
mxq_test_program(emulated_gfx950 SOURCES backends.cc LINK mxq_conformance mxq::gfx950 GTest::gmock_main)
set_target_properties(mxq_gfx950 emulated_gfx950 PROPERTIES
  EXCLUDE_FROM_ALL ON
  EXPORT_COMPILE_COMMANDS OFF)
