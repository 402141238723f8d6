// A Python Client's connections.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "mxq/client/cli/engine.h"
#include "mxq/client/cpp/credentials.h"
#include "mxq/client/python/native/call.h"

namespace mxq::python {

// All of it needs the GIL. Python knows where a resident tensor is by a number, its home, so that
// no tensor keeps a connection open.
class Remote {
 public:
  explicit Remote(const cli::EngineFlags& flags);
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote();

  const std::vector<std::string>& addresses() const { return options_.servers; }

  void Connect(nb::handle watch);
  void Close();

  // A call holds it, so that it outlasts a Close on another thread.
  std::shared_ptr<RemoteClient> client() const;

  // Makes `calls` as RemoteClient::RunOnOneServer does, and gives the home of their tensors.
  size_t RunAt(std::optional<size_t> home, Call& call, const RemoteClient::TensorCalls& calls);

  TensorClient tensors(size_t home) const;

 private:
  struct Open {
    std::unique_ptr<RemoteClient> client;
    std::vector<TensorClient> homes;
    pid_t opener;
  };

  // Those that are open. At exit they close, which gives their janitors a last try.
  static std::set<Remote*>& Registry();

  // Closing may take seconds, so whoever is the last to let go does it without the GIL.
  static void Delete(Open* open);

  RemoteOptions options_;
  Credentials credentials_;
  std::shared_ptr<Open> open_;
};

void BindRemoteCalls(nb::class_<Remote>& remote);

}  // namespace mxq::python
