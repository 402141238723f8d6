mxq_program(mxq
  SOURCES
    arguments.cc bench.cc bench_workload.cc engine.cc file_arguments.cc file_commands.cc
    group_rows.cc info.cc main.cc process.cc progress.cc report_text.cc work.cc
  LINK mxq::checkpoint mxq::client mxq::embedded absl::cord CLI11::CLI11)
# Flags are parsed once, and CLI11 takes far longer to optimize than to run.
set_source_files_properties(arguments.cc file_arguments.cc PROPERTIES COMPILE_OPTIONS -O0)
