# find_package(mxq [COMPONENTS client kernels]) gives mxq::client, mxq::kernels or both.
#
# Each component has dependencies of its own, so the client needs no CUDA and the kernels no gRPC.
# With no COMPONENTS, it gives those that are installed and whose dependencies are found.

include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/mxq-plan.cmake)

# A function, so that the caller's own minimum version stays as it is.
function(_mxq_find package)
  # For a project that requires 3.25, CMake 3.25.1 deprecates nvToolsExt, and fails if CUDA has none.
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(${package} QUIET)
  set(${package}_FOUND ${${package}_FOUND} PARENT_SCOPE)
endfunction()

set(_mxq_client_needs Protobuf gRPC OpenSSL)
set(_mxq_kernels_needs CUDAToolkit)
if(NOT mxq_FIND_COMPONENTS)
  set(mxq_FIND_COMPONENTS client kernels)
endif()

foreach(_mxq_component IN LISTS mxq_FIND_COMPONENTS)
  set(_mxq_targets ${CMAKE_CURRENT_LIST_DIR}/mxq-${_mxq_component}.cmake)
  set(_mxq_problem "")
  if(EXISTS ${_mxq_targets})
    foreach(_mxq_need IN LISTS _mxq_${_mxq_component}_needs)
      _mxq_find(${_mxq_need})
      if(NOT ${_mxq_need}_FOUND)
        set(_mxq_problem "needs ${_mxq_need}, which was not found")
      endif()
    endforeach()
  else()
    set(_mxq_problem "is not installed. There is client and, if mxq was built with CUDA, kernels.")
  endif()

  if(_mxq_problem)
    set(mxq_${_mxq_component}_FOUND FALSE)
    if(mxq_FIND_REQUIRED_${_mxq_component})
      set(mxq_FOUND FALSE)
      set(mxq_NOT_FOUND_MESSAGE "The component ${_mxq_component} ${_mxq_problem}")
    endif()
  else()
    set(mxq_${_mxq_component}_FOUND TRUE)
    include(${_mxq_targets})
  endif()
endforeach()
