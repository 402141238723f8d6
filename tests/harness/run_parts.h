// Running an engine on parts in memory.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string_view>
#include <thread>

#include "mxq/base/status.h"
#include "mxq/engine/run.h"
#include "mxq/tests/harness/guarded_run.h"

namespace mxq::test {

// `allow` is asked before each "read" and "write", and its error fails that.
inline absl::StatusOr<Result> RunParts(const Engine& engine, const Plan& plan, const Parts& inputs,
                                       const std::function<absl::Status(std::string_view)>& allow) {
  Result result;
  for (const Part part : plan.outputs()) result.parts[part].resize(plan.bytes(part), 0xFF);
  const Source source = [&](Part part, int64_t offset, std::span<std::byte> into) {
    std::copy_n(inputs[part].begin() + offset, into.size(),
                reinterpret_cast<uint8_t*>(into.data()));
    return allow("read");
  };
  const Sink sink = [&](Part part, int64_t offset, std::span<const std::byte> bytes) {
    std::ranges::copy(bytes, reinterpret_cast<std::byte*>(result.parts[part].data()) + offset);
    return allow("write");
  };
  MXQ_ASSIGN_OR_RETURN(result.statistics, RunToEnd(engine, plan, source, sink));
  return result;
}

// The device lets go of a run's staging just after the run has ended, so this waits for it.
inline bool StagingEmpties(const Engine& engine) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (engine.staging().usage().taken_bytes > 0) {
    if (std::chrono::steady_clock::now() > give_up) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace mxq::test
