mxq_library(checkpoint
  SOURCES
    conversion.cc dequantize_file.cc dialect.cc file.cc json.cc manifest.cc model_config.cc
    model_folder.cc model_index.cc model_support.cc quantize_file.cc runner.cc
    safetensors_reader.cc safetensors_writer.cc side_files.cc skip_rules.cc staged_output.cc
    task.cc tensor.cc
  PUBLIC mxq::client_interface nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::mxq_re2 Threads::Threads)
