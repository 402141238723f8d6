# What calls share. It knows no gRPC.
mxq_library(admission
  SOURCES call_registry.cc device_pool.cc intake.cc tensor_store.cc
  PUBLIC mxq::pipeline)

mxq_library(server
  SOURCES
    address.cc call.cc credentials.cc device_monitor.cc flags.cc grpc_port.cc log.cc
    matmul_operands.cc metrics.cc metrics_port.cc operand_set.cc program.cc quantization_service.cc
    server.cc socket_meter.cc tensor_service.cc trimmer.cc
  PUBLIC mxq::admission
  PRIVATE
    mxq::proto absl::time CLI11::CLI11 gRPC::grpc++_reflection nlohmann_json::nlohmann_json
    OpenSSL::Crypto prometheus-cpp::pull spdlog::spdlog)
# Flags are parsed once, and CLI11 takes far longer to optimize than to run.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)

mxq_program(mxq-server SOURCES main.cc LINK mxq::server mxq::backends)
