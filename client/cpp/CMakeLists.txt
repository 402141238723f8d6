mxq_library(client_interface SOURCES client.cc PUBLIC mxq::plan)
