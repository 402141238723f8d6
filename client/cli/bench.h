// `mxq bench`: the throughput and latency of a server, or of the engine in this process.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "mxq/client/cli/commands.h"

namespace mxq::cli {

enum class BenchMode : uint8_t { kQuantize, kDequantize, kResident, kHealth };

inline constexpr std::array kBenchModeNames = {"quantize", "dequantize", "resident", "health"};

struct BenchFlags {
  BenchMode mode = BenchMode::kQuantize;
  int64_t size = 64 << 20;  // Of each tensor's bf16 values.
  int concurrency = 4;
  double seconds = 5;
};

absl::Status Bench(const Call& call, const BenchFlags& flags);

}  // namespace mxq::cli
