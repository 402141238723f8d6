# What calls share. It knows no gRPC.
mxq_library(resources
  SOURCES
    resources/call_registry.cc resources/device_monitor.cc resources/device_pool.cc
    resources/intake.cc resources/meaning.cc resources/tensor_store.cc
  PUBLIC mxq::engine)

mxq_library(server
  SOURCES
    telemetry/log.cc telemetry/metrics.cc
    net/address.cc net/credentials.cc net/grpc_port.cc net/metrics_port.cc net/socket_meter.cc
    rpc/call.cc rpc/operand_set.cc rpc/quantization_service.cc rpc/tensor_service.cc
    flags.cc program.cc server.cc trimmer.cc
  PUBLIC mxq::resources
  PRIVATE
    mxq::proto absl::time CLI11::CLI11 gRPC::grpc++_reflection nlohmann_json::nlohmann_json
    OpenSSL::Crypto prometheus-cpp::pull spdlog::spdlog)
# Flags are parsed once, and CLI11 takes far longer to optimize than to run.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)

mxq_program(mxq-server SOURCES main.cc LINK mxq::server mxq::backends)
