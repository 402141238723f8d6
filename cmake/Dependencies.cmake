# Everything comes from the distribution; scripts/setup installs it.

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
if(NOT PROJECT_IS_TOP_LEVEL)
  return() # The rest is for the programs.
endif()

find_package(prometheus-cpp CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# Debian ships no CMake package for RE2. The prefix "re2" would mislead gRPC's own search for it.
find_package(PkgConfig REQUIRED)
pkg_check_modules(mxq_re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(mxq_xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(mxq_zstd REQUIRED IMPORTED_TARGET libzstd)
