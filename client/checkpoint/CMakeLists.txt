mxq_library(checkpoint
  SOURCES
    checksum.cc dequantize_file.cc file.cc floats.cc inputs.cc json.cc listing.cc manifest.cc
    matmul_file.cc paths.cc patterns.cc permissions.cc quantize_file.cc renames.cc replacing.cc
    report.cc runner.cc safetensors_reader.cc safetensors_writer.cc stage.cc staged_output.cc
    tensor.cc transfer.cc tree.cc view.cc
    model/block_fp8.cc model/config.cc model/experts.cc model/folder.cc model/index.cc
    model/tensors.cc
    compress/compressed_file.cc compress/compression.cc compress/exactness.cc
    compress/file_compressor.cc compress/folder.cc compress/format.cc compress/frames.cc
    convert/conversion_report.cc convert/description.cc convert/ignore_list.cc convert/journal.cc
    convert/model_part.cc convert/model_support.cc convert/model_writer.cc convert/module_names.cc
    convert/name_lock.cc convert/origin.cc convert/overflow.cc convert/plan_conversion.cc
    convert/run_conversion.cc convert/selection.cc convert/shards.cc convert/side_files.cc
    convert/tensor_planner.cc
    inspect/compare.cc inspect/inspection.cc inspect/originals.cc
  PUBLIC mxq::client_interface nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::mxq_re2 PkgConfig::mxq_xxhash PkgConfig::mxq_zstd Threads::Threads)
