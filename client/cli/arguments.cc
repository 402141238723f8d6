#include "mxq/client/cli/arguments.h"

#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_join.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {
namespace {

template <typename Enum>
std::vector<Enum> AllValues(size_t first = 0) {
  std::vector<Enum> values;
  for (size_t i = first; i < EnumNames<Enum>::kNames.size(); ++i) {
    values.push_back(static_cast<Enum>(i));
  }
  return values;
}

// A flag that takes the name of one of `choices`. `target` is an Enum, or an optional one.
template <typename Enum, typename Target>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, Target& target,
                       const std::vector<Enum>& choices, const std::string& help) {
  const std::string names =
      absl::StrJoin(choices, "|", [](std::string* out, Enum value) { *out += NameOf(value); });
  const auto choose = [=, &target](const std::string& name) {
    for (const Enum choice : choices) {
      if (name != NameOf(choice)) continue;
      target = choice;
      return;
    }
    throw CLI::ValidationError(flag, absl::StrFormat("expected %s, not %s", names, Quoted(name)));
  };
  return app.add_option_function<std::string>(flag, choose, help)->type_name(names);
}

// The same for any value, with the present one as the default.
template <typename Enum>
void AddChoice(CLI::App& app, const std::string& flag, Enum& target, const std::string& help) {
  AddChoice(app, flag, target, AllValues<Enum>(),
            absl::StrFormat("%s (default: %s)", help, NameOf(target)));
}

template <typename Text>
CLI::Option* AddText(CLI::App& app, const std::string& flag, const std::string& placeholder,
                     std::optional<Text>& target, const std::string& help) {
  const auto set = [&target](const std::string& text) { target = text; };
  return app.add_option_function<std::string>(flag, set, help)->type_name(placeholder);
}

void AddRule(CLI::App& app, ScaleRule& rule) {
  AddChoice(app, "--rule", rule, "How a block's largest magnitude becomes its scale");
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", std::string("mxq ") + Version());
    app_.require_subcommand(0, 1);
    AddConvert();
    AddQuantize();
    AddDequantize();
    AddCommand("info", "Describe the server, or the engine in this process").callback([this] {
      command_ = std::bind_front(Info, call_);
    });
  }

  absl::StatusOr<Command> Parse(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return Command(absl::OkStatus);
    } catch (const CLI::ExtrasError&) {
      return InvalidArgument("unexpected argument %s",
                             Quoted(app_.remaining(/*recurse=*/true).front()));
    } catch (const CLI::Error& error) {
      return InvalidArgument("%s", error.what());
    }
    if (!command_) return InvalidArgument("a command is required");
    return command_;
  }

 private:
  CLI::App& AddCommand(const std::string& name, const std::string& help) {
    CLI::App& app = *app_.add_subcommand(name, help);
    CLI::Option* servers = AddText(app, "--server", "ADDRESS[,ADDRESS...]", call_.engine.servers,
                                   "Compute on these servers (default: $MXQ_SERVER)");
    AddText(app, "--device", "auto|cpu|cuda:N|hip:N", call_.engine.device,
            "Compute in this process (default: auto)")
        ->excludes(servers);
    app.add_flag("--json", call_.json, "Print the result as JSON");
    return app;
  }

  CLI::App& AddFileCommand(const std::string& name, const std::string& help) {
    CLI::App& app = AddCommand(name, help);
    app.add_option("IN", call_.input, "A safetensors file")->required();
    app.add_option("OUT", call_.output, "The safetensors file to write")->required();
    return app;
  }

  void AddConvert() {
    CLI::App& app = AddCommand("convert", "Convert a Hugging Face model for inference in MXFP8");
    app.add_option("MODEL_DIR", call_.input, "A folder with config.json and safetensors weights")
        ->required();
    app.add_option("OUT_DIR", call_.output, "A new or empty folder")->required();
    AddChoice(app, "--dialect", convert_.dialect, "How engines are told of the quantization");
    app.add_flag("--weights-only", convert_.weights_only,
                 "Tell engines to leave activations unquantized");
    AddRule(app, convert_.rule);
    app.callback([this] { command_ = std::bind_front(Convert, call_, convert_); });
  }

  void AddQuantize() {
    CLI::App& app = AddFileCommand("quantize", "Quantize the float tensors of a file");
    QuantizeSpec& spec = quantize_.options.spec;
    AddChoice(app, "--element", spec.encoding.element, "The FP8 type");
    AddRule(app, spec.rule);
    AddChoice(app, "--direction", spec.encoding.direction, "Which way blocks run");
    AddChoice(app, "--scale-layout", spec.encoding.scale_layout, "The order of the scales");
    AddText(app, "--groups", "N,N,...|@FILE|leading", quantize_.groups,
            "The rows of each group, or one group for each index of the first dimension");
    AddFusions(app, spec.fusion);
    app.add_flag("--report-errors", spec.report_errors, "Measure each tensor's error");
    app.callback([this] { command_ = std::bind_front(Quantize, call_, quantize_); });
  }

  void AddFusions(CLI::App& app, Fusion& fusion) {
    const std::vector<Activation> all_but_none = AllValues<Activation>(/*first=*/1);
    app.add_flag("--dbias", fusion.dbias, "Also write each group's column sums");
    CLI::Option* act = AddChoice(app, "--act", fusion.activation, all_but_none, "Quantize act(x)");
    CLI::Option* dact = AddChoice(app, "--dact", fusion.activation, all_but_none,
                                  "Quantize x * act'(a), with a from --act-input");
    CLI::Option* input = AddText(app, "--act-input", "FILE", quantize_.options.activation_input,
                                 "A safetensors file with tensors of the same names");
    dact->excludes(act)->needs(input);
    input->needs(dact);
  }

  void AddDequantize() {
    CLI::App& app = AddFileCommand("dequantize", "Turn a quantized file back into floats");
    AddChoice(app, "--dtype", dequantize_.dtype, AllValues<DType>(),
              "The type to write (default: each tensor's original type)");
    AddChoice<Direction>(app, "--direction", dequantize_.direction,
                         {Direction::kRowwise, Direction::kColwise},
                         "The parts to read (default: rowwise, if there are any)");
    app.callback([this] { command_ = std::bind_front(Dequantize, call_, dequantize_); });
  }

  CLI::App app_{"Turns tensors and models into MXFP8, and back.", "mxq"};
  Call call_;
  QuantizeFlags quantize_;
  checkpoint::DequantizeOptions dequantize_;
  checkpoint::ConvertOptions convert_;
  Command command_;
};

}  // namespace

absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv) {
  absl::StatusOr<Command> command = Parser().Parse(argc, argv);
  if (!command.ok()) return WrongCall(command.status());
  return command;
}

}  // namespace mxq::cli
