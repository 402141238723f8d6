// The commands of `mxq`, in this process.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/side_files.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/client/cli/arguments.h"
#include "mxq/client/cli/hub.h"
#include "mxq/client/python/native/call.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/client/python/native/more_open_files.h"

namespace mxq::python {
namespace {

using checkpoint::Path;

class PythonConsole final : public cli::Console {
 public:
  explicit PythonConsole(Call& call) : call_(call) {}

  const std::string& json() const { return json_; }

  void Warn(const std::string& warning) override { python::Warn(warning); }
  void Tell(const std::string& news) override { python::Warn(news); }

  void Show(const checkpoint::Report& report, bool /*json*/, cli::Detail /*detail*/) override {
    json_ = ReportJson(report);
  }

  std::unique_ptr<cli::ProgressBar> NewProgressBar() override { return nullptr; }
  void PrepareForServers() override {}  // The process is not ours to tune.
  Progress& progress() override { return call_.progress(); }
  CallOptions bounds() const override { return call_.options(); }

 private:
  Call& call_;
  std::string json_;
};

// As paths, the arguments are encoded as a shell's would be. Gives the JSON of the result.
std::string RunCommand(const std::vector<Path>& arguments, bool reads_checkpoint,
                       nb::handle watch) {
  std::vector<const char*> argv = {"mxq"};
  for (const Path& argument : arguments) argv.push_back(argument.c_str());
  const MoreOpenFiles more_files;
  Call call(watch);
  PythonConsole console(call);
  call.Run([&] {
    MXQ_ASSIGN_OR_RETURN(const cli::Command command,
                         cli::ParseArguments(static_cast<int>(argv.size()), argv.data(), console));
    return reads_checkpoint ? BlamingTheFile(command()) : command();
  });
  return console.json();
}

}  // namespace

void BindCommands(nb::module_& module) {
  module.attr("CONFIG_NAME") = checkpoint::kConfigName;
  module.attr("INDEX_NAME") = checkpoint::kIndexName;
  module.def("run_command", RunCommand, "arguments"_a, "reads_checkpoint"_a, "watch"_a);
  module.def(
      "is_on_hub", [](const Path& model) { return OrRaise(cli::IsOnHub(model)); }, "model"_a);
  module.def(
      "choose_downloads",
      [](const std::vector<Path>& files, const Path& folder) {
        return OrRaise(checkpoint::ChooseDownloads(files, folder));
      },
      "files"_a, "folder"_a);
}

}  // namespace mxq::python
