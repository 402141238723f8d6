// A parallel loop that ends in a callback, so that no caller has to block on it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace mxq {

// Loops run in the order they came, each on as many threads as it has tasks for. Thread-safe.
class WorkerPool {
 public:
  // A loop that may be long should yield: after each task it goes to the back of the line.
  enum class Turn : uint8_t { kKeep, kYield };

  explicit WorkerPool(int threads);
  ~WorkerPool();  // Finishes every loop first.

  // Runs task(0) to task(count - 1), and then `done`. Requires count > 0.
  void ParallelFor(int64_t count, std::function<void(int64_t)> task, std::function<void()> done,
                   Turn turn = Turn::kKeep);

  // A loop of one task.
  void Post(std::function<void()> task);

 private:
  struct Loop;

  WorkerPool() = default;

  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Loop>> loops_;  // Those with a task that no thread has begun.
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace mxq
