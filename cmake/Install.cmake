# What `cmake --install` gives, in two components: programs and libraries.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
install(TARGETS mxq mxq-server)
install(FILES deploy/mxq-server.service DESTINATION lib/systemd/system)
install(FILES deploy/helm/mxq/files/alerts.yml deploy/helm/mxq/files/dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/mxq)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME libraries)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mxq)

# Installs a header, and those of ours that it includes.
function(mxq_install_header header)
  get_property(installed GLOBAL PROPERTY MXQ_INSTALLED_HEADERS)
  if(header IN_LIST installed)
    return()
  endif()
  set_property(GLOBAL APPEND PROPERTY MXQ_INSTALLED_HEADERS ${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/mxq/${folder})

  set(our_include "^#include \"mxq/([^\"]+)\".*")
  file(STRINGS ${header} includes REGEX "${our_include}")
  list(TRANSFORM includes REPLACE "${our_include}" "\\1")
  foreach(included IN LISTS includes)
    mxq_install_header(${included})
  endforeach()
endfunction()

# mxq_export(name TARGETS ... HEADERS ...) installs mxq-name.cmake, for mxq-config.cmake to include.
function(mxq_export name)
  cmake_parse_arguments(arg "" "" "TARGETS;HEADERS" ${ARGN})
  install(TARGETS ${arg_TARGETS} EXPORT mxq-${name} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT mxq-${name} NAMESPACE mxq:: DESTINATION ${package_dir})
  foreach(header IN LISTS arg_HEADERS)
    mxq_install_header(${header})
  endforeach()
endfunction()

mxq_export(plan TARGETS mxq_base mxq_plan HEADERS kernels/plan/matmul_plan.h kernels/plan/plan.h)
mxq_export(client
  TARGETS mxq_client mxq_client_interface mxq_proto mxq_secrets
  HEADERS client/cpp/remote.h proto/tuning.h)
if(MXQ_HAS_CUDA)
  mxq_export(kernels TARGETS mxq_kernels HEADERS kernels/gpu/launch.h)
endif()

write_basic_package_version_file(mxq-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/mxq-config.cmake ${PROJECT_BINARY_DIR}/mxq-config-version.cmake
        DESTINATION ${package_dir})
