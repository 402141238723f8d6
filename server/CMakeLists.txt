mxq_library(server
  SOURCES call.cc metrics.cc quantization_service.cc server.cc
  PUBLIC mxq::pipeline
  PRIVATE mxq::proto gRPC::grpc++_reflection prometheus-cpp::pull)

mxq_program(mxq-server SOURCES main.cc LINK mxq::server mxq::backends CLI11::CLI11 spdlog::spdlog)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O1) # Most of it is CLI11.
