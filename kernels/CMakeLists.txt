mxq_library(plan
  SOURCES
    plan/buffers.cc plan/common.cc plan/copy.cc plan/host.cc plan/info.cc plan/matmul_cutter.cc
    plan/matmul_plan.cc plan/plan.cc plan/slabs.cc plan/status.cc
  PUBLIC absl::status absl::statusor absl::str_format absl::strings)
set_source_files_properties(plan/info.cc PROPERTIES
  COMPILE_DEFINITIONS MXQ_VERSION="${PROJECT_VERSION}")

mxq_library(device SOURCES device.cc worker_pool.cc PUBLIC mxq::plan Threads::Threads)

mxq_library(pipeline
  SOURCES
    pipeline/engine.cc pipeline/free_ranges.cc pipeline/output_joiner.cc pipeline/pipeline.cc
    pipeline/resident_pool.cc pipeline/run.cc pipeline/run_matmul.cc pipeline/self_test.cc
    pipeline/staged_matmul.cc pipeline/staged_slab.cc pipeline/staging.cc
    pipeline/stream_feeder.cc pipeline/transfer.cc
  PUBLIC mxq::device)

add_subdirectory(cpu)
mxq_library(backends SOURCES open_device.cc PUBLIC mxq::device PRIVATE mxq::cpu)
if(MXQ_HAS_GPU)
  add_subdirectory(gpu)
  target_link_libraries(mxq_backends PRIVATE mxq::gpu)
endif()
