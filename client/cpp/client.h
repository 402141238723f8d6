// One interface over remote servers (remote.h) and the engine in this process (embedded.h).
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/matmul_input.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {

// How a call may end early.
struct CallOptions {
  using Clock = std::chrono::system_clock;

  Clock::time_point deadline = Clock::time_point::max();  // For the whole call, retries included.
  std::stop_token stop;
  // Whatever keeps the call's input bytes allocated. gRPC cannot let go of bytes that a frozen
  // server has left half sent, so without this, a call that ends early may wait 20 seconds for it.
  std::shared_ptr<const void> inputs_owner;

  // CANCELLED or DEADLINE_EXCEEDED, once either is due.
  absl::Status Check() const;

  // These, with a deadline no further away than `timeout`.
  CallOptions Within(std::optional<std::chrono::milliseconds> timeout) const;
};

using InputBytes = PerPart<std::span<const std::byte>>;
using OutputBytes = PerPart<std::span<std::byte>>;
using MatmulBytes = PerMatmulInput<std::span<const std::byte>>;

struct QuantizedTensor {
  Encoding encoding;
  PerPart<std::vector<std::byte>> parts;  // Empty where the spec asked for none.
  Statistics statistics;
};

struct Work;
struct MatmulWork;

// Calls block. Threads may share a Client, and their calls overlap. Only mxq derives from it.
class Client {
 public:
  virtual ~Client() = default;

  virtual absl::StatusOr<ServerInfo> GetInfo() = 0;

  // Quantizes or dequantizes a tensor of any size in bounded memory. `source` and `sink` may run on
  // several threads at once, for different ranges in any order, and not after this returns. A retry
  // reads and writes a range again. An error from either ends the call and is returned. What `sink`
  // was given is valid only if the call succeeds. Finding the tensor scale of a large group reads
  // its inputs twice.
  absl::StatusOr<Statistics> Run(const Plan& plan, const Source& source, const Sink& sink,
                                 const CallOptions& options = {});

  // The same on your memory, which is the fastest way. Each part takes Plan::bytes.
  absl::StatusOr<Statistics> Run(const Plan& plan, const InputBytes& inputs,
                                 const OutputBytes& outputs, const CallOptions& options = {});

  // The same again, into new memory. NVFP4 finds its tensor scales, and needs the last form.
  absl::StatusOr<QuantizedTensor> Quantize(const QuantizeSpec& spec,
                                           std::span<const std::byte> values,
                                           std::span<const std::byte> activation_input = {},
                                           const CallOptions& options = {});
  absl::StatusOr<std::vector<std::byte>> Dequantize(const DequantizeSpec& spec,
                                                    std::span<const std::byte> data,
                                                    std::span<const std::byte> scales,
                                                    const CallOptions& options = {});
  absl::StatusOr<std::vector<std::byte>> Dequantize(const DequantizeSpec& spec,
                                                    const QuantizedTensor& tensor,
                                                    const CallOptions& options = {});

  // Multiplies operands of any size, a piece at a time. `source` and `sink` run
  // on this thread, and are otherwise as above.
  absl::Status Run(const MatmulPlan& plan, const MatmulSource& source, const ProductSink& sink,
                   const CallOptions& options = {});

  // The same on your memory. `product` takes MatmulPlan::product_bytes.
  absl::Status Run(const MatmulPlan& plan, const MatmulBytes& inputs, std::span<std::byte> product,
                   const CallOptions& options = {});

  // The same again, into new memory.
  absl::StatusOr<std::vector<std::byte>> Matmul(const MatmulSpec& spec, const MatmulBytes& inputs,
                                                const CallOptions& options = {});

  // Internal. An error once this client's owner wants no more work done, here or around it.
  virtual absl::Status CheckWanted() const { return absl::OkStatus(); }

 private:
  virtual absl::StatusOr<Statistics> Execute(const Work& work) = 0;
  virtual absl::Status Multiply(const MatmulWork& work) = 0;

  absl::StatusOr<Statistics> Start(const Plan& plan, const Source& source, const Sink& sink,
                                   const InputBytes* inputs, const CallOptions& options);
};

}  // namespace mxq
