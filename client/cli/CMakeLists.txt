# The commands, which Python runs too.
mxq_library(commands
  SOURCES
    arguments.cc bench.cc bench_workload.cc engine.cc file_arguments.cc file_commands.cc
    group_rows.cc hub.cc info.cc job_metrics.cc on_demand_gpu.cc progress.cc report_text.cc work.cc
  PUBLIC mxq::checkpoint mxq::client mxq::embedded
  PRIVATE CLI11::CLI11 CURL::libcurl PkgConfig::mxq_re2 prometheus-cpp::core)
# Flags are parsed once, and CLI11 takes far longer to optimize than to run.
set_source_files_properties(arguments.cc file_arguments.cc PROPERTIES COMPILE_OPTIONS -O0)

mxq_program(mxq SOURCES main.cc process.cc python_commands.cc LINK mxq::commands)
