#include "mxq/base/worker_pool.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace mxq {

struct WorkerPool::Loop {
  int64_t count = 0;
  std::function<void(int64_t)> task;
  std::function<void()> done;
  Turn turn = Turn::kKeep;
  int64_t begun = 0;  // Guarded by the pool's mutex.
  std::atomic<int64_t> ended = 0;
};

// It delegates so that the destructor runs if a thread cannot start, and stops those that did.
WorkerPool::WorkerPool(int threads) : WorkerPool() {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void WorkerPool::ParallelFor(int64_t count, std::function<void(int64_t)> task,
                             std::function<void()> done, Turn turn) {
  auto loop = std::make_shared<Loop>();
  loop->count = count;
  loop->task = std::move(task);
  loop->done = std::move(done);
  loop->turn = turn;
  {
    const std::lock_guard lock(mutex_);
    loops_.push_back(std::move(loop));
  }
  for (int64_t i = std::min(count, std::ssize(threads_)); i > 0; --i) changed_.notify_one();
}

void WorkerPool::Post(std::function<void()> task) {
  ParallelFor(1, [](int64_t /*only*/) {}, std::move(task));
}

void WorkerPool::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !loops_.empty(); });
    if (loops_.empty()) return;
    const std::shared_ptr<Loop> loop = loops_.front();
    const int64_t index = loop->begun++;
    if (loop->begun == loop->count) {
      loops_.pop_front();
    } else if (loop->turn == Turn::kYield) {
      loops_.pop_front();
      loops_.push_back(loop);
    }
    lock.unlock();

    loop->task(index);
    if (++loop->ended == loop->count) loop->done();
  }
}

}  // namespace mxq
