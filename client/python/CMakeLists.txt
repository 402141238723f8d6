# What the Python package needs built, as the component python: the module mxq._native, the stubs
# mxq.v1, and the two programs. pyproject.toml at the top puts them in a wheel with src/.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "mxq needs Python 3.11 or later with its headers; on Debian or Ubuntu, install python3-dev")
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3.1 CONFIG REQUIRED)

# With its back end in a package of its own, one module suits every version of Python.
nanobind_add_module(mxq_python
  BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11 NB_DOMAIN mxq NB_SUPPRESS_WARNINGS NOMINSIZE
  native/call.cc native/checkpoints.cc native/commands.cc native/dlpack.cc native/errors.cc
  native/host_memory.cc native/kernels.cc native/models.cc native/module.cc native/plans.cc
  native/protobuf_statics.cc native/remote.cc native/remote_calls.cc native/url_storage.cc)
mxq_configure(mxq_python)
set_target_properties(mxq_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(mxq_python PRIVATE mxq::commands mxq::device mxq::proto)
if(MXQ_HAS_GPU)
  target_link_libraries(mxq_python PRIVATE mxq::gpu)
endif()
# Other packages in the process have CUDA runtimes of their own.
target_link_options(mxq_python PRIVATE LINKER:--exclude-libs,ALL)

file(GLOB protos ${PROJECT_SOURCE_DIR}/proto/mxq/v1/*.proto)
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/mxq/v1)
add_custom_command(
  OUTPUT ${stubs}/__init__.py
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR}/proto --python_out=. --pyi_out=.
          --grpc_out=. --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_python_plugin> ${protos}
  COMMAND ${CMAKE_COMMAND} -E touch ${stubs}/__init__.py
  DEPENDS ${protos}
  VERBATIM)
add_custom_target(mxq_python_package ALL DEPENDS ${stubs}/__init__.py mxq_python mxq mxq-server)

install(TARGETS mxq_python DESTINATION mxq COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${stubs} DESTINATION mxq COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS mxq mxq-server DESTINATION mxq_programs COMPONENT python EXCLUDE_FROM_ALL)
