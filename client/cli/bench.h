// `mxq bench`: the throughput and latency of a server, or of the engine in this process.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "mxq/base/enum_names.h"
#include "mxq/client/cli/commands.h"

namespace mxq::cli {

enum class BenchMode : uint8_t { kQuantize, kDequantize, kResident, kHealth };

struct BenchFlags {
  BenchMode mode = BenchMode::kQuantize;
  int64_t size = 64 << 20;  // Of each tensor's bf16 values.
  int concurrency = 4;
  double seconds = 5;
};

absl::Status Bench(const Call& call, const BenchFlags& flags);

}  // namespace mxq::cli

MXQ_ENUM_NAMES(mxq::cli::BenchMode, "mode", "quantize", "dequantize", "resident", "health");
