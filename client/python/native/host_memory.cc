// Memory for large results on the CPU. Clearing new pages takes half as long as a kernel does, so
// those that a result has freed are kept for the next.

#include <nanobind/ndarray.h>
#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <new>

#include "mxq/base/host.h"
#include "mxq/client/python/native/module.h"

namespace mxq::python {
namespace {

constexpr int64_t kMostKeptBytes = 512 << 20;

class Block {
 public:
  explicit Block(int64_t bytes)
      : bytes_(bytes),
        first_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (first_ == MAP_FAILED) throw std::bad_alloc();
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { munmap(first_, bytes_); }

  int64_t bytes() const { return bytes_; }
  void* first() const { return first_; }

 private:
  const int64_t bytes_;
  void* const first_;
};

// A block is always in a list of its own or in the pool's, so that giving it back cannot fail.
using Blocks = std::list<Block>;

// Guarded by the GIL.
class Pool {
 public:
  static Pool& Get() {
    static auto* const pool = new Pool;  // Never destroyed: results are freed during exit.
    return *pool;
  }

  Blocks Take(int64_t bytes) {
    const auto fit = std::ranges::find_if(kept_, [bytes](const Block& block) {
      return block.bytes() >= bytes && block.bytes() <= bytes + bytes / 4;
    });
    Blocks taken;
    if (fit == kept_.end()) {
      taken.emplace_back(bytes);
    } else {
      kept_bytes_ -= fit->bytes();
      taken.splice(taken.end(), kept_, fit);
    }
    return taken;
  }

  void GiveBack(Blocks taken) {
    const Block& block = taken.front();
    if (block.bytes() > limit_) return;
    madvise(block.first(), block.bytes(), MADV_FREE);  // The system may take them if it runs short.
    kept_bytes_ += block.bytes();
    kept_.splice(kept_.begin(), taken);
    for (; kept_bytes_ > limit_; kept_.pop_back()) kept_bytes_ -= kept_.back().bytes();
  }

 private:
  const int64_t limit_ = std::min(kMostKeptBytes, UsableMemory() / 16);
  Blocks kept_;  // The last to come back is first.
  int64_t kept_bytes_ = 0;
};

nb::ndarray<nb::numpy, uint8_t> Allocate(int64_t bytes) {
  auto* const taken = new Blocks(Pool::Get().Take(bytes));
  const nb::capsule owner(taken, [](void* held) noexcept {
    Pool::Get().GiveBack(std::move(*static_cast<Blocks*>(held)));
    delete static_cast<Blocks*>(held);
  });
  return {taken->front().first(), {static_cast<size_t>(bytes)}, owner};
}

}  // namespace

void BindHostMemory(nb::module_& module) { module.def("allocate", Allocate, "size"_a); }

}  // namespace mxq::python
