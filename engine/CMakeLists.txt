mxq_library(device SOURCES devices/cpu_device.cc devices/device.cc PUBLIC mxq::plan PRIVATE mxq::cpu)

mxq_library(backends SOURCES devices/open_device.cc PUBLIC mxq::device)
if(MXQ_HAS_GPU)
  mxq_library(gpu SOURCES devices/gpu_device.cc devices/job_queue.cc PUBLIC mxq::device mxq::kernels)
  target_compile_definitions(mxq_gpu PUBLIC MXQ_GPU_PLATFORM="${MXQ_GPU_PLATFORM}")
  target_link_libraries(mxq_backends PRIVATE mxq::gpu)
endif()

mxq_library(engine
  SOURCES
    memory/free_ranges.cc memory/resident_pool.cc memory/staged_job.cc memory/staging.cc
    engine.cc output_joiner.cc pipeline.cc run.cc run_matmul.cc self_test.cc slab_job.cc
    stream_feeder.cc transfer.cc
  PUBLIC mxq::device)
