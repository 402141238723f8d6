// What a command does to each tensor. Planning reads only headers, and writes nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/safetensors.h"
#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/client/cpp/client.h"
#include "mxq/kernels/format/statistics.h"

namespace mxq::checkpoint {

enum class Action : uint8_t {
  kQuantized,
  kRequantized,  // From another format, through fp32.
  kRescaled,     // With no loss: the elements stay, and the scales are stored anew.
  kDequantized,
  kMultiplied,  // Said of the product.
  kMerged,      // Scales, which went into their weight.
  kSplit,       // Fused experts, taken apart with no loss.
  kCopied,
  kLossy,  // These two say how a tensor is held in a compressed or an inspected file.
  kExact,
};

// What a preset's error is a share of: the change since the base, or the step that Adam takes.
enum class Yardstick : uint8_t { kUpdate, kStep };

// What is reported of one tensor.
struct Outcome {
  TensorHeader tensor;
  Path file;  // Set where several files may use one name: the path within their folder.
  Action action = Action::kCopied;
  std::string reason;
  std::optional<Format> format;  // Set where tensors may differ in it.
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  std::optional<Direction> counted;  // The directions that have statistics.
  bool measured = false;             // Whether those include the error report.
  Statistics statistics;
  std::optional<Yardstick> yardstick;  // If set, the rowwise statistics are of that instead.

  // "NAME", or "FILE:NAME".
  std::string FullName() const {
    return file.empty() ? tensor.name : file.native() + ":" + tensor.name;
  }
};

// What a step may use of the thread that runs it.
class Worker {
 public:
  enum class Buffer : uint8_t {
    kValues,
    kBase,
    kPayload,
    kFrame,
    kRivalFrame,
    kScratch,
    kOriginal
  };

  virtual ~Worker() = default;

  virtual Client& client() = 0;

  // Memory that is the step's until it ends or asks for this buffer again.
  virtual std::span<std::byte> Borrow(Buffer buffer, int64_t bytes) = 0;

  // For a long step: it has come this far, from 0 to 1. An error means that it should give up. Any
  // thread may call this, and a place that was reached before does not count again.
  virtual absl::Status Reach(double share) = 0;
};

// A share of one tensor's work, in bounded memory. Steps start in order, and run side by side.
using Step = std::function<absl::StatusOr<Statistics>(Worker& worker)>;
using Steps = std::vector<Step>;

struct Task : Outcome {
  // Planned as headers. They have a file from the time that `cut` is called.
  std::vector<StoredTensor> outputs;
  // Called when the task's turn comes, after which the task does not move. Null if it has no work.
  std::function<absl::StatusOr<Steps>(Task& task)> cut;
  // Called after the last of its steps, if it has any, with its statistics set. It may be null.
  std::function<absl::Status(const Task& task)> finish;
  bool is_file = false;  // It handles a whole file, and not a tensor.
};

// One safetensors file to be written.
struct FilePlan {
  Metadata metadata;
  std::vector<Task> tasks;
  // If this is set, the file starts with it, and the tasks' outputs have their places already.
  std::optional<std::string> header;
};

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::Action, "action", "quantized", "requantized", "rescaled",
               "dequantized", "multiplied", "merged", "split", "copied", "lossy", "exact");
MXQ_ENUM_NAMES(mxq::checkpoint::Yardstick, "yardstick", "update", "step");
