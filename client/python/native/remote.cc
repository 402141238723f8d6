#include "mxq/client/python/native/remote.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/proto/transport.h"

namespace mxq::python {
namespace {

using File = std::optional<std::filesystem::path>;

void Construct(Remote* remote, const File& servers, std::optional<bool> tls, const File& tls_ca,
               const File& tls_cert, const File& tls_key, const File& token_file,
               std::optional<std::string> token, int connections, double retry_seconds) {
  new (remote) Remote({.servers = servers,
                       .tls = tls,
                       .tls_ca = tls_ca,
                       .tls_cert = tls_cert,
                       .tls_key = tls_key,
                       .token_file = token_file,
                       .token = std::move(token),
                       .connections = connections,
                       .retry_seconds = retry_seconds});
}

}  // namespace

Remote::Remote(const cli::EngineFlags& flags) : options_(OrRaise(cli::RemoteOptionsOf(flags))) {
  options_.on_setback = [](const absl::Status& setback) {
    Warn(absl::StrFormat("%s; going on", setback.message()));
  };
  const absl::StatusOr<Credentials> credentials = ReadCredentials(options_);
  const absl::Status& status = credentials.status();
  const bool is_unusable = absl::IsFailedPrecondition(status) && ErrnoOf(status) == 0;
  if (is_unusable) Raise(absl::InvalidArgumentError(status.message()));
  credentials_ = OrRaise(credentials);
}

Remote::~Remote() { Close(); }

void Remote::Connect(nb::handle watch) {
  std::shared_ptr<Open> open(new Open{.opener = getpid()}, Delete);
  Call call(watch);
  call.Run([&] {
    MXQ_ASSIGN_OR_RETURN(open->client, ConnectWith(options_, credentials_, call.options()));
    return absl::OkStatus();
  });
  open_ = std::move(open);
  Registry().insert(this);
}

void Remote::Close() {
  if (open_) Registry().erase(this);
  open_.reset();
}

std::shared_ptr<RemoteClient> Remote::client() const {
  if (!open_) Raise(absl::CancelledError("the client is closed"));
  return {open_, open_->client.get()};
}

TensorClient Remote::tensors(size_t home) const {
  client();
  return open_->homes.at(home);
}

size_t Remote::RunAt(std::optional<size_t> home, Call& call,
                     const RemoteClient::TensorCalls& calls) {
  const std::shared_ptr<RemoteClient> held = client();
  std::optional<TensorClient> at = home ? std::optional(tensors(*home)) : std::nullopt;
  call.Run(
      [&] {
        MXQ_ASSIGN_OR_RETURN(at, held->RunOnOneServer(at ? &*at : nullptr, calls, call.options()));
        return absl::OkStatus();
      },
      [&] { at->Abandon(); });
  if (!open_) at->Abandon();
  client();
  std::vector<TensorClient>& homes = open_->homes;
  const size_t index =
      std::ranges::find(homes, at->connection(), &TensorClient::connection) - homes.begin();
  if (index == homes.size()) homes.emplace_back(at->connection());
  return index;
}

std::set<Remote*>& Remote::Registry() {
  static auto* const remotes = [] {
    Py_AtExit([] {
      while (!Registry().empty()) (*Registry().begin())->Close();
    });
    return new std::set<Remote*>;
  }();
  return *remotes;
}

void Remote::Delete(Open* open) {
  if (open->opener != getpid()) return;  // A forked child would wait for threads that it lacks.
  std::optional<WithoutGil> released;
  if (Py_IsInitialized() != 0) released.emplace();
  delete open;
}

void BindRemote(nb::module_& module) {
  module.def("grpc_is_inherited", GrpcIsInherited);
  nb::class_<Remote> remote(module, "Remote");
  remote
      .def("__init__", Construct, "servers"_a, "tls"_a, "tls_ca"_a, "tls_cert"_a, "tls_key"_a,
           "token_file"_a, "token"_a, "connections"_a, "retry_seconds"_a)
      .def("addresses", &Remote::addresses)
      .def("connect", &Remote::Connect, "watch"_a)
      .def("close", &Remote::Close)
      .def(
          "server",
          [](const Remote& self, size_t home) { return TextOf(self.tensors(home).server()); },
          "home"_a);
  BindRemoteCalls(remote);
}

}  // namespace mxq::python
