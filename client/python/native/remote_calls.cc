// What a Python Client asks of its servers.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "mxq/base/copy.h"
#include "mxq/base/status.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/client/python/native/plans.h"
#include "mxq/client/python/native/remote.h"
#include "mxq/kernels/plan/build_info.h"

namespace mxq::python {
namespace {

using Names = std::vector<std::string>;
using Home = std::optional<size_t>;

// A resident tensor's name, its device and its time to live.
using Resident = std::tuple<std::string, std::string, int64_t>;

Resident ResidentOf(const TensorInfo& tensor) {
  return {tensor.name, tensor.device, tensor.ttl_seconds};
}

nb::dict DictOf(const DeviceInfo& device) {
  nb::dict dict;
  dict["name"] = TextOf(device.name);
  dict["description"] = TextOf(device.description);
  dict["memory_bytes"] = device.memory_bytes;
  dict["staging_limit_bytes"] = device.staging_limit_bytes;
  dict["resident_limit_bytes"] = device.resident_limit_bytes;
  dict["warning"] = TextOf(device.warning);
  return dict;
}

nb::dict DictOf(const ServerInfo& server) {
  nb::dict dict;
  dict["address"] = TextOf(server.address);
  dict["version"] = server.version;
  dict["instance"] = server.instance;
  dict["features"] = server.features;
  dict["limits"] = nb::dict();
  for (const auto& [name, limit] : kNamedLimits) dict["limits"][name] = server.limits.*limit;
  nb::list devices;
  for (const DeviceInfo& device : server.devices) devices.append(DictOf(device));
  dict["devices"] = devices;
  return dict;
}

nb::list Survey(const Remote& remote, nb::handle watch) {
  const std::shared_ptr<RemoteClient> client = remote.client();
  std::vector<ServerInfo> servers;
  Call call(watch);
  call.Run([&] {
    MXQ_ASSIGN_OR_RETURN(servers, client->Survey(call.options()));
    return absl::OkStatus();
  });
  nb::list dicts;
  for (const ServerInfo& server : servers) dicts.append(DictOf(server));
  return dicts;
}

void Validate(const Remote& remote, const OwnedPlan& owned, nb::handle watch) {
  const std::shared_ptr<RemoteClient> client = remote.client();
  Call call(watch);
  call.Run([&] { return client->Validate(std::get<Plan>(owned.plan), call.options()); });
}

// Sends from the tensors themselves if they all have an address.
Findings Run(const Remote& remote, const OwnedPlan& owned, const std::vector<Readable>& inputs,
             const std::vector<uintptr_t>& addresses, nb::handle owner, nb::handle watch) {
  const std::shared_ptr<RemoteClient> client = remote.client();
  const Plan& plan = std::get<Plan>(owned.plan);
  Call call(watch, owner);
  PerPart<const Readable*> readables;
  InputBytes in_place;
  for (size_t i = 0; const Part part : plan.inputs()) {
    readables[part] = &inputs.at(i++);
    if (const auto* address = std::get_if<uintptr_t>(readables[part])) {
      in_place[part] = {At(*address), static_cast<size_t>(plan.bytes(part))};
    }
  }
  OutputBytes outputs;
  for (size_t i = 0; const Part part : plan.outputs()) {
    outputs[part] = FreshOutput(addresses.at(i++), plan.bytes(part));
  }
  const Source source = [&](Part part, int64_t offset, std::span<std::byte> into) {
    return call.Read(*readables[part], offset, into);
  };
  const Sink sink = [&](Part part, int64_t offset, std::span<const std::byte> bytes) {
    CopyBytes(bytes, outputs[part].data() + offset);
    return absl::OkStatus();
  };
  const bool are_in_place = std::ranges::all_of(
      inputs, [](const Readable& input) { return std::holds_alternative<uintptr_t>(input); });
  Statistics statistics;
  call.Run([&] {
    MXQ_ASSIGN_OR_RETURN(statistics, are_in_place
                                         ? client->Run(plan, in_place, outputs, call.options())
                                         : client->Run(plan, source, sink, call.options()));
    return absl::OkStatus();
  });
  return FindingsOf(statistics);
}

std::pair<Names, Findings> RunResident(Remote& remote, const OwnedPlan& owned, size_t home,
                                       const Names& inputs, int64_t ttl_seconds, nb::handle watch) {
  const Plan& plan = std::get<Plan>(owned.plan);
  PerPart<std::string> named;
  for (size_t i = 0; const Part part : plan.inputs()) named[part] = inputs.at(i++);
  ResidentOutputs outputs;
  Call call(watch);
  remote.RunAt(home, call, [&](const TensorClient& tensors) {
    MXQ_ASSIGN_OR_RETURN(outputs, tensors.Run(plan, named, ttl_seconds, call.options()));
    return absl::OkStatus();
  });
  Names names;
  for (const Part part : plan.outputs()) names.push_back(outputs.names[part]);
  return {names, FindingsOf(outputs.statistics)};
}

// Each input is a resident tensor's name, or is sent. Without an address, the product stays.
std::pair<size_t, Resident> Multiply(Remote& remote, const OwnedPlan& owned, Home home,
                                     const std::string& device,
                                     const std::vector<std::variant<std::string, Readable>>& inputs,
                                     std::optional<uintptr_t> address, int64_t ttl_seconds,
                                     nb::handle watch) {
  const MatmulPlan& plan = std::get<MatmulPlan>(owned.plan);
  const auto given = [&](MatmulInput input) {
    return &inputs.at(std::ranges::find(plan.inputs(), input) - plan.inputs().begin());
  };
  Residence residence = {.device = device, .keeps_product = !address, .ttl_seconds = ttl_seconds};
  for (const MatmulInput input : plan.inputs()) {
    if (const auto* name = std::get_if<std::string>(given(input))) residence.inputs[input] = *name;
  }
  Call call(watch);
  const MatmulSource source = [&](MatmulInput input, int64_t offset, std::span<std::byte> into) {
    return call.Read(std::get<Readable>(*given(input)), offset, into);
  };
  const std::span product = FreshOutput(address.value_or(0), address ? plan.product_bytes() : 0);
  const ProductSink sink = [&](int64_t offset, std::span<const std::byte> bytes) {
    CopyBytes(bytes, product.data() + offset);
    return absl::OkStatus();
  };
  TensorInfo kept;
  const size_t at = remote.RunAt(home, call, [&](const TensorClient& tensors) {
    MXQ_ASSIGN_OR_RETURN(const std::string name,
                         tensors.Run(plan, residence, source, sink, call.options()));
    if (!residence.keeps_product) return absl::OkStatus();
    MXQ_ASSIGN_OR_RETURN(kept, tensors.Get(name, call.options()));
    return absl::OkStatus();
  });
  return {at, ResidentOf(kept)};
}

// All of the tensors, each with its size, go to one device, or none does.
std::pair<size_t, std::vector<Resident>> Upload(
    Remote& remote, const std::vector<std::pair<Readable, int64_t>>& sources, Home home,
    const std::string& device, int64_t ttl_seconds, nb::handle owner, nb::handle watch) {
  std::vector<Resident> written;
  Call call(watch, owner);
  const size_t at = remote.RunAt(home, call, [&](const TensorClient& tensors) {
    written.clear();
    Placement placement = {device, ttl_seconds};
    for (const auto& [source, bytes] : sources) {
      const auto* address = std::get_if<uintptr_t>(&source);
      const auto fill = std::bind_front(&Call::Read, &call, std::cref(source));
      MXQ_ASSIGN_OR_RETURN(
          const TensorInfo tensor,
          address != nullptr
              ? tensors.Write(std::span(At(*address), bytes), placement, call.options())
              : tensors.Write(bytes, fill, placement, call.options()));
      placement.device = tensor.device;
      written.push_back(ResidentOf(tensor));
    }
    return absl::OkStatus();
  });
  return {at, written};
}

void Download(Remote& remote, size_t home, const std::string& name, int64_t offset,
              uintptr_t address, int64_t bytes, nb::handle watch) {
  Call call(watch);
  remote.RunAt(home, call, [&](const TensorClient& tensors) {
    return tensors.Read(name, offset, FreshOutput(address, bytes), call.options());
  });
}

void KeepAlive(Remote& remote, size_t home, const std::string& name, nb::handle watch) {
  Call call(watch);
  remote.RunAt(home, call, [&](const TensorClient& tensors) {
    return tensors.Get(name, call.options()).status();
  });
}

// With no retries: what cannot be reached expires by itself.
void Delete(const Remote& remote, size_t home, const std::string& name, nb::handle watch) {
  const std::shared_ptr<RemoteClient> held = remote.client();
  const TensorClient tensors = remote.tensors(home);
  Call call(watch);
  call.Run([&] {
    const absl::Status status = tensors.Delete(name, call.options());
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  });
}

}  // namespace

void BindRemoteCalls(nb::class_<Remote>& remote) {
  remote.def("survey", Survey, "watch"_a)
      .def("validate", Validate, "plan"_a, "watch"_a)
      .def("run", Run, "plan"_a, "inputs"_a, "addresses"_a, "owner"_a, "watch"_a)
      .def("run_resident", RunResident, "plan"_a, "home"_a, "inputs"_a, "ttl_seconds"_a, "watch"_a)
      .def("multiply", Multiply, "plan"_a, "home"_a, "device"_a, "inputs"_a, "address"_a,
           "ttl_seconds"_a, "watch"_a)
      .def("upload", Upload, "sources"_a, "home"_a, "device"_a, "ttl_seconds"_a, "owner"_a,
           "watch"_a)
      .def("download", Download, "home"_a, "name"_a, "offset"_a, "address"_a, "size"_a, "watch"_a)
      .def("keep_alive", KeepAlive, "home"_a, "name"_a, "watch"_a)
      .def("delete", Delete, "home"_a, "name"_a, "watch"_a);
}

}  // namespace mxq::python
