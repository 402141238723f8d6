mxq_library(client_interface SOURCES client.cc PUBLIC mxq::plan)
mxq_library(client
  SOURCES
    connection.cc endpoints.cc fleet.cc janitor.cc remote.cc remote_matmul.cc retries.cc
    share_call.cc spread.cc tensor_client.cc
  PUBLIC mxq::client_interface
  PRIVATE mxq::proto absl::cleanup absl::cord Threads::Threads)
mxq_library(embedded
  SOURCES embedded.cc
  PUBLIC mxq::client_interface
  PRIVATE mxq::backends mxq::engine)
