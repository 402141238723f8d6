// A long matmul does not keep the CPU to itself.

#include <gtest/gtest.h>

#include <algorithm>
#include <latch>
#include <stop_token>
#include <string>
#include <vector>

#include "mxq/base/worker_pool.h"
#include "mxq/engine/devices/cpu_device.h"

namespace mxq::test {
namespace {

TEST(WorkerPool, ALoopThatYieldsLetsOthersGoBetweenItsTasks) {
  std::string order;
  std::latch all_came(1);
  {
    WorkerPool pool(/*threads=*/1);
    const auto loop = [&](char name, WorkerPool::Turn turn) {
      pool.ParallelFor(3, [&order, name](int64_t /*task*/) { order += name; }, [] {}, turn);
    };
    pool.Post([&] { all_came.wait(); });
    loop('a', WorkerPool::Turn::kYield);
    loop('b', WorkerPool::Turn::kKeep);
    loop('c', WorkerPool::Turn::kYield);
    all_came.count_down();
  }
  EXPECT_EQ(order, "abbbcacac");
}

TEST(CpuDevice, LeavesAJobThatIsStopped) {
  const MatmulPlan plan = MatmulPlan::Create({{{300, 0}}, {{300, 0}}}).value();
  std::vector<float> product(plan.product_values(), 1);
  std::stop_source stop;
  const Job job = {.plan = plan,
                   .buffers = {.operands = {nullptr, nullptr, nullptr, nullptr, product.data()}},
                   .stop = stop.get_token()};
  stop.request_stop();
  EXPECT_EQ(cpu::OpenDevice(2, "cpu")->Run(job).status().code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(std::ranges::count(product, 0), 0);
}

}  // namespace
}  // namespace mxq::test
