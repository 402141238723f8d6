# How every target of this project is declared.

# Headers are included as "mxq/<path in this repository>", here as when they are installed.
set(MXQ_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${MXQ_INCLUDE_DIR}/mxq)
foreach(folder IN ITEMS base checkpoint client engine kernels proto server tests)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${MXQ_INCLUDE_DIR}/mxq/${folder} SYMBOLIC)
endforeach()

function(mxq_configure target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${MXQ_INCLUDE_DIR}>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Specs are written with designated initializers that leave out the defaults.
  set(warnings -Wall -Wextra -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND warnings -Wno-restrict) # It misfires on "text" + std::string.
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${MXQ_WERROR})
endfunction()

# mxq_library(name SOURCES ... [PUBLIC ...] [PRIVATE ...]) declares mxq_name, known as mxq::name.
function(mxq_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(mxq_${name} STATIC ${arg_SOURCES})
  add_library(mxq::${name} ALIAS mxq_${name})
  set_target_properties(mxq_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(mxq_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  mxq_configure(mxq_${name})
endfunction()

# mxq_program(name SOURCES ... LINK ...) declares a program at the top of the build folder.
function(mxq_program name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
  mxq_configure(${name})
endfunction()
