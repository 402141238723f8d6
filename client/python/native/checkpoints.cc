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

#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/checkpoint/compress/bases.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/compress/saving.h"
#include "mxq/checkpoint/store/listing.h"
#include "mxq/checkpoint/store/stage.h"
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

// A name, a stored type and a shape, then a Wish, and then the rest of a LiveTensor.
using Given = std::tuple<std::string, std::string, Shape, std::string, bool,
                         std::optional<std::string>, int64_t, Readable>;

// A tensor's index, where a range of its bytes starts and stops, and where they go.
using Wanted = std::tuple<size_t, int64_t, int64_t, Writable>;

struct OpenFile : CompressedFile {
  std::map<Path, int64_t> bases;  // All the files that it needs, with their sizes.
};

checkpoint::Output OutputAt(const Path& path, bool overwrite) {
  return {.path = path, .force = overwrite, .force_option = "overwrite=True"};
}

void CheckCanSave(const Path& path, bool overwrite) {
  OrRaise(checkpoint::CheckCanSave(OutputAt(path, overwrite)));
}

// It computes on `remote`, or else on `device`. `chunk_seconds` is a deadline for each call to a
// server.
checkpoint::Saved Save(const std::vector<Given>& tensors, const checkpoint::Metadata& metadata,
                       const Path& path, bool overwrite, const checkpoint::Method& method,
                       const std::string& device, const Remote* remote,
                       std::optional<double> chunk_seconds, nb::handle watch) {
  Call call(watch);
  checkpoint::State state = {.metadata = metadata};
  for (const auto& [name, type, shape, rule_path, lossy, reason, tie, readable] : tensors) {
    state.tensors.push_back({{name, OrRaise(Parse<checkpoint::StoredType>(type)), shape},
                             {rule_path, lossy, reason},
                             tie,
                             std::bind_front(&Call::Read, &call, std::cref(readable))});
  }
  std::shared_ptr<Client> engine = remote != nullptr ? remote->client() : nullptr;
  checkpoint::Saved saved;
  call.Run([&] {
    if (!engine) {
      MXQ_ASSIGN_OR_RETURN(engine, NewEmbeddedClient({.device = device}));
    }
    BoundedClient client(
        *engine, call.options(),
        chunk_seconds ? std::optional(Milliseconds(*chunk_seconds)) : std::nullopt);
    MXQ_ASSIGN_OR_RETURN(
        saved, checkpoint::Save(state, method, OutputAt(path, overwrite), client, call.progress()));
    return absl::OkStatus();
  });
  return saved;
}

absl::Status OpenWithBases(const Path& path, const std::optional<Path>& base, OpenFile& file) {
  MXQ_ASSIGN_OR_RETURN(auto opened, checkpoint::OpenTensorFile(path));
  auto* const compressed = std::get_if<CompressedFile>(&opened);
  if (compressed == nullptr || compressed->manifest.is_opaque) {
    return absl::DataLossError(Quoted(path.native()) +
                               (compressed == nullptr
                                    ? " is a plain safetensors file, and not compressed"
                                    : " holds another kind of file; `mxq decompress` restores it"));
  }
  checkpoint::Bases bases(base);
  MXQ_RETURN_IF_ERROR(bases.AttachTo(*compressed));
  file = {std::move(*compressed), bases.sizes()};
  return absl::OkStatus();
}

OpenFile Open(const Path& path, const std::optional<Path>& base, nb::handle watch) {
  OpenFile file;
  Call(watch).Run([&] { return BlamingTheFile(OpenWithBases(path, base, file)); });
  return file;
}

// As bytes, since Python's paths would spoil a URL.
auto ListBases(const OpenFile& file) {
  std::vector<std::tuple<nb::bytes, int64_t>> bases;
  bases.reserve(file.bases.size());
  for (const auto& [path, size] : file.bases) bases.emplace_back(nb::bytes(path.c_str()), size);
  return bases;
}

auto ListTensors(const OpenFile& file) {
  std::vector<std::tuple<std::string, const char*, Shape>> tensors;
  tensors.reserve(file.manifest.tensors.size());
  for (const checkpoint::CompressedTensor& tensor : file.manifest.tensors) {
    tensors.emplace_back(tensor.original.name, NameOf(tensor.original.type), tensor.original.shape);
  }
  return tensors;
}

void Restore(const OpenFile& file, const std::vector<Wanted>& ranges, nb::handle watch) {
  Call call(watch);
  std::vector<checkpoint::Task> tasks;
  for (const auto& [index, start, stop, target] : ranges) {
    const checkpoint::CompressedTensor& tensor = file.manifest.tensors.at(index);
    const checkpoint::ByteRange range = {start, stop};
    if (const auto* address = std::get_if<uintptr_t>(&target)) FreshOutput(*address, stop - start);
    const auto fill = [&call, range, into = &target](checkpoint::Worker&, int64_t at,
                                                     auto bytes) -> absl::StatusOr<Statistics> {
      MXQ_RETURN_IF_ERROR(call.Write(*into, at - range.start, bytes));
      return Statistics();
    };
    checkpoint::Task& task = tasks.emplace_back(checkpoint::Task{{.tensor = tensor.original}});
    task.input_bytes = stop - start;
    task.cut = [&, fill, range](checkpoint::Task&) { return file.Restore(tensor, fill, range); };
  }
  call.Run([&] {
    MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> engine,
                         NewEmbeddedClient({.device = "cpu"}));
    BoundedClient client(*engine, call.options());
    return BlamingTheFile(RunTasks(tasks, client, call.progress()));
  });
}

void MakeMethod(checkpoint::Method* made, bool zstd, const std::string& preset,
                const std::optional<Path>& base, std::optional<int64_t> most_bytes) {
  new (made) checkpoint::Method{zstd, OrRaise(Parse<checkpoint::Preset>(preset)), base,
                                most_bytes.value_or(INT64_MAX)};
}

// For a folder of compressed files, given with their checksums.
void WriteListing(const Path& folder, const std::map<std::string, std::string>& checksums,
                  nb::handle watch) {
  checkpoint::Listing listing;
  for (const auto& [name, checksum] : checksums)
    listing[name] = {checksum, checkpoint::Covering::kManifest};
  Call(watch).Run([&] { return checkpoint::SaveListing(listing, folder); });
}

// Of saves into the folder whose processes were killed.
void RemoveLeftovers(const Path& folder) {
  const WithoutGil released;
  checkpoint::Stage::OpenFor(folder, /*name=*/"").IgnoreError();
}

}  // namespace

void BindCheckpoints(nb::module_& module) {
  module.attr("CHUNK_BYTES") = checkpoint::kChunkBytes;
  module.attr("LONGEST_CHAIN") = checkpoint::kLongestChain;
  nb::class_<checkpoint::Method>(module, "Method")
      .def("__init__", MakeMethod, "zstd"_a, "preset"_a, "base"_a = nb::none(),
           "most_bytes"_a = nb::none());
  nb::class_<checkpoint::Saved>(module, "Saved")
      .def_ro("report", &checkpoint::Saved::report)
      .def_ro("checksum", &checkpoint::Saved::checksum)
      .def_ro("bytes", &checkpoint::Saved::bytes)
      .def_ro("takes_base", &checkpoint::Saved::takes_base);
  module.def("check_can_save", CheckCanSave, "path"_a, "overwrite"_a);
  module.def("save", Save, "tensors"_a, "metadata"_a, "path"_a, "overwrite"_a, "method"_a,
             "device"_a, "remote"_a.none(), "chunk_seconds"_a, "watch"_a);
  module.def("write_listing", WriteListing, "folder"_a, "checksums"_a, "watch"_a);
  module.def("remove_leftovers", RemoveLeftovers, "folder"_a);
  nb::class_<OpenFile>(module, "CompressedFile")
      .def_static("open", Open, "path"_a, "base"_a, "watch"_a)
      .def("size", [](const OpenFile& file) { return file.file->size(); })
      .def("checksum", [](const OpenFile& file) { return file.manifest.checksum; })
      .def("metadata", [](const OpenFile& file) { return file.manifest.metadata; })
      .def("bases", ListBases)
      .def("tensors", ListTensors)
      .def("restore", Restore, "ranges"_a, "watch"_a);
}

}  // namespace mxq::python
