// The limit on open files, raised for a while.
#pragma once

#include <sys/resource.h>

namespace mxq::python {

// A command keeps all of a model's shards open. The limit is put back when the last one ends.
// This needs the GIL.
class MoreOpenFiles {
 public:
  MoreOpenFiles() {
    if (count_++ > 0) return;
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit most = {.rlim_cur = usual_.rlim_max, .rlim_max = usual_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &most);
  }
  MoreOpenFiles(const MoreOpenFiles&) = delete;
  MoreOpenFiles& operator=(const MoreOpenFiles&) = delete;
  ~MoreOpenFiles() {
    if (--count_ == 0) setrlimit(RLIMIT_NOFILE, &usual_);
  }

 private:
  static inline int count_ = 0;
  static inline rlimit usual_ = {};
};

}  // namespace mxq::python
