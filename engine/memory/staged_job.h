// The operands of any plan, laid out in staging memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "mxq/base/copy.h"
#include "mxq/engine/devices/device.h"
#include "mxq/engine/memory/staging.h"

namespace mxq {

class StagedJob {
 public:
  // The operands that live in device memory of their own, and so are not staged. Null for the rest.
  using Resident = PerOperand<std::byte*>;

  static int64_t BytesFor(const AnyPlan& plan, const Resident& resident = {});
  static int64_t MostBytesFor(int64_t total_bytes);  // Of any plan that is no larger.

  // In `staging`, from `offset` on. That and the plan must outlive this object and its job.
  StagedJob(const AnyPlan& plan, const StagingPool::Reservation& staging, int64_t offset = 0,
            const Resident& resident = {});

  const AnyPlan& plan() const { return plan_; }

  // The host's copies. Results are there once the job has run.
  std::span<std::byte> bytes(size_t operand) const;
  Statistics statistics() const;
  const std::byte* workspace() const { return host_ + offsets_.workspace; }

  // Of the inputs, by the host's cores.
  Reuse reuse() const { return host_ == device_ ? Reuse::kSoon : Reuse::kNever; }

  // Uploads the inputs, runs the plan, and downloads its results and so much of its workspace.
  Job MakeJob(int64_t workspace_bytes = 0) const;

 private:
  // Any statistics come first.
  struct Offsets {
    PerOperand<int64_t> operands = {};
    int64_t workspace = 0;
    int64_t end = 0;
  };

  static Offsets LayOut(const AnyPlan& plan, const Resident& resident);

  const AnyPlan plan_;
  const Resident resident_;
  const Offsets offsets_;
  std::byte* const host_;
  std::byte* device_;
};

}  // namespace mxq
