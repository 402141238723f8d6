// The flags of the commands that read and write files.

#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "mxq/client/cli/parser.h"
#include "mxq/kernels/plan/names.h"
#include "re2/re2.h"

namespace mxq::cli {
namespace {

using checkpoint::InferenceEngine;

void AddFormat(CLI::App& app, Format& format, ScaleRule& rule, const char* rule_of_nvfp4) {
  AddChoice(app, "--format", format, "How values are stored");
  AddChoice(app, "--rule", rule, AllValues<ScaleRule>(),
            absl::StrFormat("How a block's scale is chosen (default: rceil; even for mxfp4, and %s "
                            "for nvfp4)",
                            rule_of_nvfp4));
}

CLI::Option* AddOutput(Parser& parser, CLI::App& app, const std::string& name,
                       const std::string& help) {
  checkpoint::Output& output = parser.call.output;
  app.add_flag("--force", output.force, "Replace the output: a file, or a folder that mxq wrote");
  return app.add_option_function<std::string>(
      name, [&output](const std::string& path) { output.path = path; }, help);
}

CLI::App& AddFileCommand(Parser& parser, const std::string& name, const std::string& help,
                         bool takes_folders = true) {
  CLI::App& app = parser.AddCommand(name, help);
  app.add_option("IN", parser.call.input,
                 takes_folders ? "A safetensors file, or a folder" : "A safetensors file")
      ->required();
  AddOutput(parser, app, "OUT",
            takes_folders ? "The file, or the new or empty folder, to write"
                          : "The safetensors file to write")
      ->required();
  return app;
}

// For CLI11's callbacks, which fail by throwing. `flag` may be empty, if the error names it.
template <typename T>
T Valid(const std::string& flag, absl::StatusOr<T> parsed) {
  if (parsed.ok()) return *std::move(parsed);
  throw CLI::ValidationError((flag.empty() ? "" : flag + ": ") +
                             std::string(parsed.status().message()));
}

// A flag that may be given several times, each with one regular expression.
void AddPatterns(CLI::App& app, const std::string& flag, checkpoint::Patterns& target,
                 const std::string& help) {
  const auto compile = [flag, &target](const std::vector<std::string>& texts) {
    target = Valid("", checkpoint::Patterns::Create(flag, texts));
  };
  app.add_option_function<std::vector<std::string>>(flag, compile, help + " (repeatable)")
      ->type_name("REGEX")
      ->allow_extra_args(false);
}

void AddLayerFormats(CLI::App& app, std::vector<checkpoint::LayerFormat>& target) {
  const auto parse = [&target](const std::vector<std::string>& texts) {
    for (const auto& text : texts)
      target.push_back(Valid("", checkpoint::LayerFormat::Parse(text)));
  };
  app.add_option_function<std::vector<std::string>>(
         "--layer-format", parse, "Another format for these layers (repeatable; the first counts)")
      ->type_name("REGEX=FORMAT")
      ->allow_extra_args(false);
}

void AddPart(CLI::App& app, std::optional<checkpoint::ModelPart>& target, std::string& label) {
  const auto parse = [&target, &label](const std::string& text) {
    target = Valid("--part", checkpoint::ModelPart::Parse(text));
    label = target->Text();
  };
  app.add_option_function<std::string>(
         "--part", parse, "Convert share I of N, from 0; the last to finish completes the model")
      ->type_name("I/N");
}

void AddEngines(CLI::App& app, std::set<InferenceEngine>& target) {
  const auto parse = [&target](const std::vector<std::string>& names) {
    for (const auto& name : names) target.insert(Valid("--for", Parse<InferenceEngine>(name)));
  };
  app.add_option_function<std::vector<std::string>>(
         "--for", parse,
         "An engine that must load the result (repeatable; default: as many as can)")
      ->type_name(absl::StrJoin(EnumNames<InferenceEngine>::kNames, "|"))
      ->allow_extra_args(false);
}

CLI::Validator Matching(const char* pattern, const char* expected) {
  return {[=](const std::string& text) {
            return RE2::FullMatch(text, RE2(pattern, RE2::Latin1))
                       ? ""
                       : std::string("expected ") + expected;
          },
          ""};
}

// The file is replaced unasked, so its name must show what it is.
void AddMetrics(CLI::App& app, JobMetrics& metrics) {
  AddText(app, "--metrics-file", "FILE", metrics.file, "Keep the progress there, for node_exporter")
      ->check(Matching(R"((?s).+\.prom)", "a name that ends in .prom"));
  AddText(app, "--metrics-push", "URL", metrics.gateway, "Send the progress to this Pushgateway")
      ->check(Matching("https?://.+", "http://HOST:PORT or https://HOST:PORT"));
}

void AddConvert(Parser& parser) {
  const auto flags = std::make_shared<ConvertFlags>();
  checkpoint::ConvertOptions& options = flags->options;
  CLI::App& app = parser.AddCommand("convert", "Convert a Hugging Face model for inference");
  app.add_option("MODEL_DIR", parser.call.input,
                 "A folder with config.json and safetensors weights, or ORG/NAME on the Hub")
      ->required();
  AddText(app, "--revision", "NAME", flags->revision,
          "Of a model on the Hub: a branch, a tag or a commit (default: main)");
  AddOutput(parser, app, "OUT_DIR",
            "A new or empty folder, or that of an interrupted run, which then resumes");
  AddEngines(app, options.wishes.engines);
  AddChoice(app, "--dialect", options.wishes.dialect, AllValues<checkpoint::Dialect>(),
            "How engines are told of the quantization (default: as they need it)");
  app.add_flag("--weights-only", options.wishes.weights_only,
               "Tell engines to leave activations unquantized");
  AddFormat(app, options.wishes.format, options.rule, "search");
  AddFile(app, "--calibration", options.calibration,
          "From calibrate: makes FP4 more accurate, and quantizes nvfp4's activations");
  app.add_option("--bits", options.bits, "Give the most sensitive layers 8 bits, up to this mean")
      ->check(NumberFrom(4, 16))
      ->type_name("B");
  AddLayerFormats(app, options.choices.formats);
  AddPatterns(app, "--skip", options.choices.skip, "Also leave these layers unquantized");
  AddPatterns(app, "--only", options.choices.only, "Leave all but these layers unquantized");
  app.add_flag("--guess", options.guess,
               "Convert an unknown model as the family that it is most like");
  AddText(app, "--table", "FILE", options.table, "More families, from scripts/survey");
  AddPart(app, options.part, parser.call.metrics.part);
  AddMetrics(app, parser.call.metrics);
  app.add_flag("--dry-run", flags->dry_run,
               "Read only headers, write nothing, and give each tensor's fate");
  parser.Bind(app, Convert, flags);
}

void AddBase(CLI::App& app, std::optional<checkpoint::Path>& base,
             const std::string& help = "Where the base is, if it is not where it was") {
  AddFile(app, "--base", base, help)->type_name("PATH");
}

// Hidden. It is for the Python package, which uploads the output.
void AddDestination(Parser& parser, CLI::App& app) {
  AddFile(app, "--destination", parser.call.destination, "")->group("");
}

void AddCompress(Parser& parser) {
  const auto flags = std::make_shared<checkpoint::CompressOptions>();
  checkpoint::CompressOptions& options = *flags;
  CLI::App& app =
      AddFileCommand(parser, "compress", "Shrink a checkpoint for storage, with no loss");
  app.get_option("IN")->description("Any file, or a folder");
  AddBase(app, options.method.base, "Store differences from this earlier checkpoint or model");
  AddChoice(app, "--preset", options.method.preset,
            "What may be rounded: nothing, Adam's moments, or also the weights' change");
  app.add_flag("--zstd,!--no-zstd", options.method.zstd, "Code the bytes with zstd (default: on)");
  AddPatterns(app, "--lossy", options.lossy, "Round these tensors to MXFP8, where that is safe");
  AddPatterns(app, "--keep", options.keep, "Keep these tensors exact even so");
  AddDestination(parser, app);
  AddMetrics(app, parser.call.metrics);
  parser.Bind(app, Compress, flags);
}

// These commands need no server and no GPU, and so look for neither.
void SayCpuIsDefault(CLI::App& app) {
  app.get_option("--server")->description("Compute on these servers");
  app.get_option("--device")->description("Compute in this process (default: cpu)");
}

void AddDecompress(Parser& parser) {
  CLI::App& app = AddFileCommand(parser, "decompress", "Restore a compressed checkpoint");
  const auto flags = std::make_shared<DecompressFlags>();
  app.get_option("IN")->description("A compressed file or folder");
  SayCpuIsDefault(app);
  AddBase(app, flags->base);
  AddDestination(parser, app);
  AddMetrics(app, parser.call.metrics);
  parser.Bind(app, Decompress, flags);
}

void AddInspect(Parser& parser) {
  const auto flags = std::make_shared<InspectFlags>();
  CLI::App& app =
      parser.AddCommand("inspect", "Summarize a file or a folder, and verify its checksums");
  SayCpuIsDefault(app);
  app.add_option("PATH", parser.call.input, "A safetensors file, a model or a folder")->required();
  AddText(app, "--original", "PATH", flags->original,
          "What it was made from; gives each tensor's error");
  AddBase(app, flags->base);
  app.add_flag("--tensors", flags->tensors, "List every tensor");
  parser.Bind(app, Inspect, flags);
}

void AddFusions(CLI::App& app, checkpoint::QuantizeOptions& options) {
  Fusion& fusion = options.spec.fusion;
  const std::vector<Activation> all_but_none = AllValues<Activation>(/*first=*/1);
  app.add_flag("--dbias", fusion.dbias, "Also write each group's column sums");
  CLI::Option* act = AddChoice(app, "--act", fusion.activation, all_but_none, "Quantize act(x)");
  CLI::Option* dact = AddChoice(app, "--dact", fusion.activation, all_but_none,
                                "Quantize x * act'(a), with a from --act-input");
  CLI::Option* input = AddText(app, "--act-input", "FILE", options.activation_input,
                               "A safetensors file with tensors of the same names");
  dact->excludes(act)->needs(input);
  input->needs(dact);
  AddText(app, "--row-weights", "FILE", options.row_weights,
          "Likewise, with an f32 weight for each row of a gated activation");
}

void AddGroups(CLI::App& app, GroupFlags& flags, const char* form, const char* meaning) {
  CLI::Option* counts = AddText(app, "--groups", form, flags.counts, meaning);
  AddText(app, "--offsets", "N,N,...|@FILE", flags.offsets, "Or the row at which each group ends")
      ->excludes(counts);
}

void AddQuantize(Parser& parser) {
  const auto flags = std::make_shared<QuantizeFlags>();
  CLI::App& app = AddFileCommand(parser, "quantize", "Quantize the float tensors of a file",
                                 /*takes_folders=*/false);
  QuantizeSpec& spec = flags->options.spec;
  AddFormat(app, spec.encoding.format, spec.rule, "nearest");
  AddChoice(app, "--element", flags->element, AllValues<Element>(),
            "The FP8 type of mxfp8 (default: e4m3)");
  app.add_option("--tensor-scale", flags->options.tensor_scale,
                 "That of nvfp4, for every group (default: found for each)")
      ->type_name("T");
  AddText(app, "--column-weights", "FILE", flags->options.column_weights,
          "Search for FP4 scales by these f32 weights, which have the tensors' names");
  AddChoice(app, "--direction", spec.encoding.direction, "Which way blocks run");
  AddChoice(app, "--scale-layout", spec.encoding.scale_layout, "The order of the scales");
  AddChoice(app, "--block", spec.block, "What a scale is chosen for");
  app.add_flag("--transpose-colwise", spec.encoding.transpose_colwise,
               "Write colwise data as [columns, rows]");
  AddGroups(app, flags->groups, "N,N,...|@FILE|leading",
            "The rows of each group, or one group for each index of the first dimension");
  AddFusions(app, flags->options);
  app.add_flag("--allow-nonfinite", flags->options.allow_nonfinite,
               "Let a block with a NaN or an Inf become all NaN");
  app.add_flag("--report-errors", spec.report_errors, "Measure each tensor's error");
  parser.Bind(app, Quantize, flags);
}

void AddDequantize(Parser& parser) {
  const auto flags = std::make_shared<checkpoint::DequantizeOptions>();
  CLI::App& app = AddFileCommand(parser, "dequantize",
                                 "Turn a quantized file, or a converted model, back into floats");
  AddChoice(app, "--dtype", flags->dtype, AllValues<Dtype>(),
            "The type to write (default: a file's original types, and bf16 for a model)");
  AddChoice<Direction>(app, "--direction", flags->direction,
                       {Direction::kRowwise, Direction::kColwise},
                       "The parts to read (default: rowwise, if there are any)");
  parser.Bind(app, Dequantize, flags);
}

void AddMatmul(Parser& parser) {
  const auto flags = std::make_shared<MatmulFlags>();
  CLI::App& app = parser.AddCommand("matmul", "Multiply two quantized tensors, group by group");
  app.add_option("A", parser.call.input,
                 "A file from quantize with one tensor, or a file of one bf16 tensor")
      ->required();
  app.add_option("B", flags->b, "A file from quantize with one tensor")->required();
  AddOutput(parser, app, "OUT", "The safetensors file to write")->required();
  AddChoice<Dtype>(app, "--dtype", flags->options.dtype, {Dtype::kF32, Dtype::kBf16},
                   "The product's type (default: f32)");
  AddChoice(app, "--direction", flags->options.form, AllValues<checkpoint::MatmulForm>(),
            "rowwise gives A * B^T, colwise A^T * B, and mixed A * B (default: rowwise, if both "
            "have it)");
  AddGroups(app, flags->groups, "N,N,...|@FILE", "The rows of each group of a bf16 A");
  parser.Bind(app, Matmul, flags);
}

}  // namespace

void AddFileCommands(Parser& parser) {
  AddConvert(parser);
  AddCompress(parser);
  AddDecompress(parser);
  AddQuantize(parser);
  AddDequantize(parser);
  AddMatmul(parser);
  AddInspect(parser);
}

}  // namespace mxq::cli
