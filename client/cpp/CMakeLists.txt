mxq_library(client_interface SOURCES client.cc PUBLIC mxq::plan)
mxq_library(client SOURCES remote.cc PUBLIC mxq::client_interface PRIVATE mxq::proto Threads::Threads)
mxq_library(embedded
  SOURCES embedded.cc
  PUBLIC mxq::client_interface
  PRIVATE mxq::backends mxq::pipeline)
