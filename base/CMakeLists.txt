mxq_library(base
  SOURCES copy.cc host.cc host_port.cc shortage.cc status.cc worker_pool.cc
  PUBLIC absl::cord absl::status absl::statusor absl::str_format absl::strings Threads::Threads)

# These stand apart, so that the kernels need neither library.
if(PROJECT_IS_TOP_LEVEL) # Only the programs use it.
  mxq_library(json SOURCES json.cc PUBLIC mxq::base nlohmann_json::nlohmann_json)
endif()
mxq_library(secrets SOURCES secrets.cc PUBLIC mxq::base PRIVATE OpenSSL::Crypto)
