# pip installs no system packages, so this names all that are missing, before the first one fails.

option(MXQ_CHECK_PACKAGES "Stop if a Debian package that the build needs is not installed" ON)
find_program(DPKG_QUERY dpkg-query)
if(NOT MXQ_CHECK_PACKAGES OR NOT DPKG_QUERY)
  return()
endif()

block()
  execute_process(
    COMMAND ${DPKG_QUERY} --show "--showformat=\${db:Status-Status} \${Package}, \${Provides},\n"
    OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "\ninstalled [^\n]*" installed "\n${known}")
  string(REGEX MATCHALL "[^ ,\n]+" installed "${installed}")
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/system-packages.txt missing)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
    OUTPUT_VARIABLE python_headers)
  list(REMOVE_ITEM missing ${installed})
  if(NOT EXISTS ${python_headers}/Python.h)
    list(APPEND missing python3-dev)
  endif()
  if(missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "To build mxq, first run:\n  sudo apt-get install ${missing}\n"
      "If you have these from elsewhere, set CMAKE_ARGS=-DMXQ_CHECK_PACKAGES=OFF.")
  endif()
endblock()
