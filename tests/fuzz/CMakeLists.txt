# One program holds every target. Other builds know its sources only for clang-tidy's sake.
add_executable(fuzzer EXCLUDE_FROM_ALL
  checks.cc chunk_target.cc files.cc main.cc manifest_target.cc model_target.cc options_target.cc
  payload_target.cc safetensors_target.cc spec_target.cc text_target.cc)
mxq_configure(fuzzer)

# Parsers whose own libraries would take long to build, and the messages without the services.
list(APPEND parsers client/cli/group_rows.cc server/net/address.cc
  proto/mapping.cc proto/payload_reader.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
get_target_property(messages mxq_proto SOURCES)
list(FILTER messages INCLUDE REGEX "/[a-z_]+\\.pb\\.cc$")
add_dependencies(fuzzer mxq_generated)
target_include_directories(fuzzer SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/proto/generated)
target_link_libraries(fuzzer PRIVATE
  mxq::checkpoint gRPC::grpc++ PkgConfig::mxq_re2 protobuf::libprotobuf)
if(NOT CMAKE_BUILD_TYPE STREQUAL Fuzz)
  return()
endif()

target_sources(fuzzer PRIVATE ${parsers} ${messages})
set_source_files_properties(${messages} PROPERTIES
  COMPILE_OPTIONS "-w;-O0;-fno-sanitize=all" SKIP_PRECOMPILE_HEADERS ON)
foreach(target IN ITEMS fuzzer mxq_base mxq_checkpoint mxq_client_interface mxq_json mxq_plan)
  target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS GRPC_ASAN_SUPPRESSED)
  # UBSan's checks of each pointer would add half to the build's time, and little to ASan's.
  target_compile_options(${target} PRIVATE
    -O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
    -fno-sanitize=alignment,function,null,object-size,pointer-overflow,vptr
    -Wno-deprecated-declarations) # Clang objects to libstdc++ 12's own stable_sort.
  target_precompile_headers(${target} PRIVATE
    <filesystem> <functional> <absl/status/statusor.h> <absl/strings/str_format.h>
    <nlohmann/json.hpp>)
endforeach()
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined)
set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
