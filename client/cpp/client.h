// One interface over a remote server (remote.h) and the engine in this process (embedded.h).
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {

struct QuantizedTensor {
  Encoding encoding;
  PerPart<std::vector<std::byte>> parts;  // Empty where the spec asked for none.
  Statistics statistics;
};

// Calls block. Threads may share a Client, and their calls overlap.
class Client {
 public:
  virtual ~Client() = default;

  virtual absl::StatusOr<ServerInfo> GetInfo() = 0;

  // Quantizes or dequantizes a tensor of any size in bounded memory. `source` and `sink` may run at
  // the same time, each on one thread, and not after this returns. An error from either ends the
  // call and is returned. What `sink` was given is valid only if the call succeeds.
  virtual absl::StatusOr<Statistics> Run(const Plan& plan, const Source& source,
                                         const Sink& sink) = 0;

  // Run, for tensors in memory.
  absl::StatusOr<QuantizedTensor> Quantize(const QuantizeSpec& spec,
                                           std::span<const std::byte> values,
                                           std::span<const std::byte> activation_input = {});
  absl::StatusOr<std::vector<std::byte>> Dequantize(const DequantizeSpec& spec,
                                                    std::span<const std::byte> data,
                                                    std::span<const std::byte> scales);
};

}  // namespace mxq
