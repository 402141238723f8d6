// A model's weights in any dialect, for those who run it.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/calibration.h"
#include "mxq/checkpoint/model/plain_tensors.h"
#include "mxq/client/python/native/call.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/client/python/native/more_open_files.h"

namespace mxq::python {
namespace {

using checkpoint::PlainTensor;

struct Model {
  std::map<std::string, PlainTensor> tensors;
  std::string fingerprint;
  bool quantizes_kv_cache;
};

absl::StatusOr<Model> OpenModel(const checkpoint::Path& path) {
  const MoreOpenFiles more_files;
  MXQ_ASSIGN_OR_RETURN(const auto folder, checkpoint::OpenModelFolder(path));
  MXQ_ASSIGN_OR_RETURN(const auto tensors, GatherTensors(folder));
  MXQ_RETURN_IF_ERROR(WithContext(CheckAllRead(tensors, folder.config), Quoted(path.native())));
  Model model = {.quantizes_kv_cache = folder.config.quantizes_kv_cache};
  MXQ_ASSIGN_OR_RETURN(model.tensors, PlainTensorsOf(folder, tensors));
  MXQ_ASSIGN_OR_RETURN(model.fingerprint, FingerprintOf(tensors));
  return model;
}

void Read(const PlainTensor& tensor, int64_t at, uintptr_t address, int64_t bytes) {
  absl::Status status;
  {
    const WithoutGil released;
    status = tensor.values.read(at, {At(address), static_cast<size_t>(bytes)});
  }
  OrRaise(checkpoint::AboutTensor(status, tensor.values.name));
}

}  // namespace

void BindModels(nb::module_& module) {
  module.attr("CALIBRATION_KEY") = checkpoint::kCalibrationKey;
  module.attr("CALIBRATION_VERSION") = checkpoint::kCalibrationVersion;
  nb::class_<PlainTensor>(module, "PlainTensor")
      .def_prop_ro("dtype", [](const PlainTensor& self) { return NameOf(self.values.type); })
      .def_prop_ro("shape", [](const PlainTensor& self) { return self.values.shape; })
      .def_prop_ro("format",
                   [](const PlainTensor& self) {
                     return self.format ? std::optional<std::string>(NameOf(*self.format))
                                        : std::nullopt;
                   })
      .def_ro("stored_bytes", &PlainTensor::stored_bytes)
      .def_ro("input_scale", &PlainTensor::input_scale)
      .def("read", Read, "at"_a, "address"_a, "bytes"_a);
  nb::class_<Model>(module, "Model")
      .def(nb::new_([](const checkpoint::Path& path) { return OrRaise(OpenModel(path)); }),
           "path"_a)
      .def_ro("tensors", &Model::tensors)
      .def_ro("fingerprint", &Model::fingerprint)
      .def_ro("quantizes_kv_cache", &Model::quantizes_kv_cache);
}

}  // namespace mxq::python
