mxq_library(plan
  SOURCES plan/info.cc plan/plan.cc plan/status.cc
  PUBLIC absl::status absl::statusor absl::str_format absl::strings)
set_source_files_properties(plan/info.cc PROPERTIES
  COMPILE_DEFINITIONS MXQ_VERSION="${PROJECT_VERSION}")
