set(protos mxq/v1/quantization_service.proto mxq/v1/spec.proto mxq/v1/tensor_service.proto)
set(out ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(sources
  ${out}/mxq/v1/quantization_service.grpc.pb.cc
  ${out}/mxq/v1/quantization_service.pb.cc
  ${out}/mxq/v1/spec.pb.cc
  ${out}/mxq/v1/tensor_service.grpc.pb.cc
  ${out}/mxq/v1/tensor_service.pb.cc)
list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)

file(MAKE_DIRECTORY ${out})
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc --proto_path=. --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${protos}
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)
add_custom_target(mxq_generated DEPENDS ${headers})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w)

mxq_library(proto
  SOURCES mapping.cc operands.cc payload_reader.cc payload_writer.cc transport.cc tuning.cc ${sources}
  PUBLIC mxq::plan mxq::secrets gRPC::grpc++ protobuf::libprotobuf
  PRIVATE absl::synchronization)
add_dependencies(mxq_proto mxq_generated)
target_include_directories(mxq_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
if(gRPC_VERSION MATCHES "^1\\.51\\.")
  target_compile_definitions(mxq_proto PRIVATE MXQ_GRPC_1_51)
endif()
