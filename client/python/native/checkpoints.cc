// Saving tensors in a compressed file, and loading them.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <tuple>
#include <vector>

#include "mxq/base/copy.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/compress/saving.h"
#include "mxq/checkpoint/tasks/runner.h"
#include "mxq/client/cpp/bounded.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/client/python/native/remote.h"

namespace mxq::python {
namespace {

using checkpoint::CompressedFile;
using checkpoint::Path;
using Shape = std::vector<int64_t>;

// A name, a stored type and a shape, and then the rest of a LiveTensor.
using Saved = std::tuple<std::string, std::string, Shape, std::string, std::optional<std::string>,
                         int64_t, Readable>;

checkpoint::Output OutputAt(const Path& path, bool overwrite) {
  return {.path = path, .force = overwrite, .force_option = "overwrite=True"};
}

void CheckCanSave(const Path& path, bool overwrite) {
  OrRaise(checkpoint::CheckCanSave(OutputAt(path, overwrite)));
}

// Without `remote` it rounds on the CPU. `chunk_seconds` is a deadline for each call to a server.
std::string Save(const std::vector<Saved>& tensors, const checkpoint::Metadata& metadata,
                 const Path& path, bool overwrite, bool zstd, const Remote* remote,
                 std::optional<double> chunk_seconds, nb::handle watch) {
  Call call(watch);
  checkpoint::State state = {.metadata = metadata};
  for (const auto& [name, type, shape, rule_path, reason, tie, readable] : tensors) {
    state.tensors.push_back({{name, OrRaise(Parse<checkpoint::StoredType>(type)), shape},
                             rule_path,
                             reason,
                             tie,
                             std::bind_front(&Call::Read, &call, std::cref(readable))});
  }
  std::shared_ptr<Client> engine = remote != nullptr ? remote->client() : nullptr;
  std::string report;
  call.Run([&] {
    if (!engine) {
      MXQ_ASSIGN_OR_RETURN(engine, NewEmbeddedClient({.device = "cpu"}));
    }
    BoundedClient client(
        *engine, call.options(),
        chunk_seconds ? std::optional(Milliseconds(*chunk_seconds)) : std::nullopt);
    MXQ_ASSIGN_OR_RETURN(
        report, checkpoint::Save(state, zstd, OutputAt(path, overwrite), client, call.progress()));
    return absl::OkStatus();
  });
  return report;
}

CompressedFile Open(const Path& path, nb::handle watch) {
  CompressedFile file;
  Call(watch).Run([&] {
    auto opened = checkpoint::OpenTensorFile(path);
    MXQ_RETURN_IF_ERROR(BlamingTheFile(opened.status()));
    if (!std::holds_alternative<CompressedFile>(*opened)) {
      return absl::DataLossError(Quoted(path.native()) +
                                 " is a plain safetensors file, and not compressed");
    }
    file = std::get<CompressedFile>(*std::move(opened));
    return absl::OkStatus();
  });
  return file;
}

auto ListTensors(const CompressedFile& file) {
  std::vector<std::tuple<std::string, const char*, Shape>> tensors;
  tensors.reserve(file.manifest.tensors.size());
  for (const checkpoint::CompressedTensor& tensor : file.manifest.tensors) {
    tensors.emplace_back(tensor.original.name, NameOf(tensor.original.type), tensor.original.shape);
  }
  return tensors;
}

// Each tensor goes to its address, in the order of ListTensors.
void Restore(const CompressedFile& file, const std::vector<uintptr_t>& addresses,
             nb::handle watch) {
  std::vector<checkpoint::Task> tasks;
  for (const checkpoint::CompressedTensor& tensor : file.manifest.tensors) {
    const std::span output = FreshOutput(addresses.at(tasks.size()), tensor.original.bytes);
    const auto fill = [output](checkpoint::Worker&, int64_t at, std::span<const std::byte> bytes) {
      CopyBytes(bytes, output.data() + at, Reuse::kNever);
      return absl::StatusOr<Statistics>(Statistics());
    };
    tasks.push_back({CompressedFile::Describe(tensor, /*name=*/"")});
    tasks.back().cut = [&, fill](checkpoint::Task&) { return file.Restore(tensor, fill); };
  }
  Call call(watch);
  call.Run([&] {
    MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> engine,
                         NewEmbeddedClient({.device = "cpu"}));
    BoundedClient client(*engine, call.options());
    return BlamingTheFile(RunTasks(tasks, client, call.progress()));
  });
}

}  // namespace

void BindCheckpoints(nb::module_& module) {
  module.def("check_can_save", CheckCanSave, "path"_a, "overwrite"_a);
  module.def("save", Save, "tensors"_a, "metadata"_a, "path"_a, "overwrite"_a, "zstd"_a,
             "remote"_a.none(), "chunk_seconds"_a, "watch"_a);
  nb::class_<CompressedFile>(module, "CompressedFile")
      .def_static("open", Open, "path"_a, "watch"_a)
      .def("metadata", [](const CompressedFile& file) { return file.manifest.metadata; })
      .def("tensors", ListTensors)
      .def("restore", Restore, "addresses"_a, "watch"_a);
}

}  // namespace mxq::python
