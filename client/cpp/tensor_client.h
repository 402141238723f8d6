// Tensors that stay in a server's device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"

namespace mxq {

class Connection;

struct Placement {
  std::string device;       // By default, the one with the most room.
  int64_t ttl_seconds = 0;  // How long a tensor lives after its last use; by default, 600.
};

struct ResidentOutputs {
  PerPart<std::string> names;  // Empty where the plan has no such output.
  Statistics statistics;
};

// Internal. What of a matmul is on its server already, and what is to stay there.
struct Residence {
  PerMatmulInput<std::string> inputs;  // Empty where the source gives the bytes.
  std::string device;                  // That of those inputs, if there are any.
  bool keeps_product = false;
  int64_t ttl_seconds = 0;
};

// From RemoteClient::OpenTensors, which it may outlive. Its tensors belong to one server, so
// nothing is tried again elsewhere. A call that fails leaves no tensor. Calls block, and threads
// may share it.
class TensorClient {
 public:
  // These are given a tensor's bytes in order, on the calling thread. An error ends the call.
  using Filler = std::function<absl::Status(int64_t offset, std::span<std::byte> into)>;
  using Taker = std::function<absl::Status(int64_t offset, std::span<const std::byte> bytes)>;

  // Internal. Each call that makes tensors has `tag`, or else a new one of its own.
  explicit TensorClient(std::shared_ptr<Connection> connection, std::string tag = "");

  absl::StatusOr<TensorInfo> Write(std::span<const std::byte> bytes,
                                   const Placement& placement = {},
                                   const CallOptions& options = {}) const;

  // The same for a tensor that is not in memory.
  absl::StatusOr<TensorInfo> Write(int64_t size_bytes, const Filler& fill,
                                   const Placement& placement = {},
                                   const CallOptions& options = {}) const;

  // Fills `into` with the bytes from `offset` on, or gives `size_bytes` of them to `take`.
  absl::Status Read(const std::string& name, int64_t offset, std::span<std::byte> into,
                    const CallOptions& options = {}) const;
  absl::Status Read(const std::string& name, int64_t offset, int64_t size_bytes, const Taker& take,
                    const CallOptions& options = {}) const;

  absl::StatusOr<TensorInfo> Get(const std::string& name, const CallOptions& options = {}) const;
  absl::Status Delete(const std::string& name, const CallOptions& options = {}) const;

  // Quantizes or dequantizes the tensors that `inputs` names, and keeps the outputs beside them.
  absl::StatusOr<ResidentOutputs> Run(const Plan& plan, const PerPart<std::string>& inputs,
                                      int64_t ttl_seconds = 0,
                                      const CallOptions& options = {}) const;

  // Multiplies the tensors that `inputs` names, keeps the product beside them, and gives its name.
  absl::StatusOr<std::string> Run(const MatmulPlan& plan, const PerMatmulInput<std::string>& inputs,
                                  int64_t ttl_seconds = 0, const CallOptions& options = {}) const;

  // Internal from here on.

  // Multiplies in one piece. Gives the product's name if it is kept, and else the sink its bytes.
  absl::StatusOr<std::string> Run(const MatmulPlan& plan, const Residence& residence,
                                  const MatmulSource& source, const ProductSink& sink,
                                  const CallOptions& options) const;

  const std::shared_ptr<Connection>& connection() const { return connection_; }
  const std::string& server() const;

  // Deletes the tensors that have its tag, in a while.
  void Abandon() const;

 private:
  std::string TagForCall() const;

  std::shared_ptr<Connection> connection_;
  std::string tag_;
};

}  // namespace mxq
