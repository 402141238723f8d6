mxq_library(checkpoint
  SOURCES
    store/checksum.cc store/file.cc store/inputs.cc store/listing.cc store/local_storage.cc
    store/paths.cc store/permissions.cc store/refill.cc store/renames.cc store/replacing.cc store/routes.cc
    store/stage.cc store/staged_output.cc store/storage.cc store/tree.cc store/urls.cc
    safetensors/floats.cc safetensors/safetensors_reader.cc safetensors/safetensors_writer.cc
    safetensors/tensor.cc safetensors/view.cc
    tasks/checksum_task.cc tasks/patterns.cc tasks/report.cc tasks/runner.cc tasks/transfer.cc
    quantized/dequantize_file.cc quantized/manifest.cc quantized/matmul_file.cc
    quantized/quantize_file.cc
    model/config.cc model/experts.cc model/family.cc model/family_table.cc
    model/folder.cc model/guessing.cc model/index.cc model/plain_tensors.cc
    model/quantized_weight.cc model/tensors.cc
    compress/base_chooser.cc compress/bases.cc compress/chunk_encoder.cc compress/compressed_file.cc
    compress/compression.cc compress/contest.cc compress/decompression.cc compress/e8m3.cc
    compress/encodings.cc compress/exactness.cc compress/file_compressor.cc compress/folder.cc
    compress/format.cc compress/format_version_1.cc compress/frames.cc compress/manifest.cc
    compress/manifest_json.cc compress/moments.cc compress/plan_compression.cc compress/planes.cc
    compress/publishing.cc compress/saving.cc compress/treatment.cc compress/twins.cc
    selection/audience.cc selection/description.cc selection/fused_sets.cc
    selection/ignore_list.cc selection/layer_formats.cc selection/model_support.cc
    selection/selection.cc
    convert/calibration.cc convert/conversion_report.cc convert/journal.cc convert/model_part.cc
    convert/model_writer.cc convert/plan_layers.cc
    convert/origin.cc convert/plan_conversion.cc convert/reversal.cc convert/run_conversion.cc
    convert/shards.cc convert/shared_scales.cc convert/side_files.cc convert/tensor_planner.cc
    convert/weight_task.cc
    inspect/compare.cc inspect/inspection.cc inspect/originals.cc
  PUBLIC mxq::client_interface mxq::json
  PRIVATE PkgConfig::mxq_re2 PkgConfig::mxq_xxhash PkgConfig::mxq_zstd Threads::Threads)
# A base must decode to the same bits everywhere. With no errno to set, square roots vectorize.
target_compile_options(mxq_checkpoint PRIVATE -ffp-contract=off -fno-math-errno)
# In an object of its own, for tests to link theirs in its place.
set_source_files_properties(store/storage.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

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
