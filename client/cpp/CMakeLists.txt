mxq_library(client_interface SOURCES bounded.cc client.cc two_passes.cc PUBLIC mxq::plan)
mxq_library(client
  SOURCES
    connection.cc credentials.cc endpoints.cc exchange.cc fleet.cc janitor.cc remote.cc
    remote_matmul.cc retries.cc server_error.cc share_call.cc spread.cc tensor_client.cc
  PUBLIC mxq::client_interface
  PRIVATE mxq::proto absl::cleanup absl::cord Threads::Threads)
mxq_library(embedded
  SOURCES embedded.cc
  PUBLIC mxq::client_interface
  PRIVATE mxq::backends mxq::engine absl::cleanup)
