// The commands of `mxq`. Each prints its result, or returns why there is none.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "mxq/checkpoint/compress/compression.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/quantized/matmul_file.h"
#include "mxq/checkpoint/quantized/quantize_file.h"
#include "mxq/client/cli/engine.h"
#include "mxq/client/cli/job_metrics.h"

namespace mxq::cli {

// What all commands take. `info` has no paths.
struct Call {
  EngineFlags engine;
  std::string input;
  checkpoint::Output output;
  std::optional<checkpoint::Path> destination;  // Where the caller will move that to, if anywhere.
  bool json = false;
  JobMetrics metrics;
  Console* console = nullptr;
};

// As typed. They exclude each other.
struct GroupFlags {
  std::optional<std::string> counts;
  std::optional<std::string> offsets;
};

struct QuantizeFlags {
  checkpoint::QuantizeOptions options;
  std::optional<Element> element;
  GroupFlags groups;
};

struct MatmulFlags {
  checkpoint::MatmulOptions options;
  std::string b;  // The call's input is A.
  GroupFlags groups;
};

struct ConvertFlags {
  checkpoint::ConvertOptions options;
  std::optional<std::string> revision;
  bool dry_run = false;
};

struct DecompressFlags {
  std::optional<checkpoint::Path> base;
};

struct InspectFlags : DecompressFlags {
  std::optional<checkpoint::Path> original;
  bool tensors = false;  // List each of them.
};

absl::Status Quantize(const Call& call, const QuantizeFlags& flags);
absl::Status Dequantize(const Call& call, const checkpoint::DequantizeOptions& options);
absl::Status Matmul(const Call& call, const MatmulFlags& flags);
absl::Status Convert(Call call, const ConvertFlags& flags);
absl::Status Compress(Call call, const checkpoint::CompressOptions& options);
absl::Status Decompress(Call call, const DecompressFlags& flags);
absl::Status Inspect(Call call, const InspectFlags& flags);
absl::Status Info(const Call& call);

}  // namespace mxq::cli
