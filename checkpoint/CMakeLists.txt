mxq_library(checkpoint
  SOURCES
    checksum.cc dequantize_file.cc file.cc floats.cc inputs.cc json.cc listing.cc manifest.cc
    matmul_file.cc paths.cc patterns.cc permissions.cc quantize_file.cc renames.cc replacing.cc
    report.cc runner.cc safetensors_reader.cc safetensors_writer.cc stage.cc staged_output.cc
    tensor.cc transfer.cc tree.cc view.cc
    model/block_fp8.cc model/config.cc model/experts.cc model/family.cc model/family_table.cc
    model/folder.cc model/guessing.cc model/index.cc model/tensors.cc
    compress/compressed_file.cc compress/compression.cc compress/exactness.cc
    compress/file_compressor.cc compress/folder.cc compress/format.cc compress/frames.cc
    convert/audience.cc convert/conversion_report.cc convert/description.cc convert/ignore_list.cc
    convert/journal.cc convert/model_part.cc convert/model_support.cc convert/model_writer.cc
    convert/name_lock.cc convert/origin.cc convert/overflow.cc convert/plan_conversion.cc
    convert/reversal.cc convert/run_conversion.cc convert/selection.cc convert/shards.cc
    convert/side_files.cc convert/tensor_planner.cc
    inspect/compare.cc inspect/inspection.cc inspect/originals.cc
  PUBLIC mxq::client_interface nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::mxq_re2 PkgConfig::mxq_xxhash PkgConfig::mxq_zstd Threads::Threads)

# The table of families is built in, as one string. Its own object keeps a new table's build short.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS model/families.json)
file(READ model/families.json families)
file(CONFIGURE OUTPUT built_in_families.cc @ONLY CONTENT [[
namespace mxq::checkpoint {
extern const char kBuiltInFamilies[] = R"json(@families@)json";
}
]])
target_sources(mxq_checkpoint PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/built_in_families.cc)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/built_in_families.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -w)
