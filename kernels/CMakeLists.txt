mxq_library(plan
  SOURCES
    plan/any_plan.cc plan/buffers.cc plan/common.cc plan/info.cc plan/matmul_cutter.cc
    plan/matmul_plan.cc plan/operand.cc plan/options.cc plan/plan.cc plan/slabs.cc plan/tails.cc
  PUBLIC mxq::base)
set_source_files_properties(plan/info.cc PROPERTIES
  COMPILE_DEFINITIONS MXQ_VERSION="${PROJECT_VERSION}")

add_subdirectory(cpu)
if(MXQ_HAS_GPU)
  add_subdirectory(gpu)
endif()
