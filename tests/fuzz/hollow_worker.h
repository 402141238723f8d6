// A worker whose engine moves all bytes and computes none.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/tasks/task.h"
#include "mxq/client/cpp/work.h"

namespace mxq::fuzz {

// Each buffer is new and of the very size, so that ASan sees the first byte past it.
class HollowWorker : public checkpoint::Worker, Client {
 public:
  Client& client() override { return *this; }
  std::span<std::byte> Borrow(Buffer buffer, int64_t bytes) override {
    return buffers_[buffer] = std::vector<std::byte>(bytes);
  }
  absl::Status Reach(double) override { return absl::OkStatus(); }

 private:
  absl::StatusOr<ServerInfo> GetInfo() override { return ServerInfo(); }
  absl::Status Multiply(const MatmulWork&) override { return absl::UnimplementedError("matmul"); }

  absl::StatusOr<Statistics> Execute(const Work& work) override {
    for (const Part part : work.plan.inputs()) {
      std::vector<std::byte> bytes(work.plan.bytes(part));
      MXQ_RETURN_IF_ERROR(work.source(part, 0, bytes));
    }
    for (const Part part : work.plan.outputs()) {
      MXQ_RETURN_IF_ERROR(work.sink(part, 0, std::vector<std::byte>(work.plan.bytes(part))));
    }
    return Statistics();
  }

  std::map<Buffer, std::vector<std::byte>> buffers_;
};

}  // namespace mxq::fuzz
