// NVFP4's tensor scales. An engine keeps one for all the matrices that it fuses, such as q, k and
// v, so those must be quantized under the same one, whichever shard or process each is in.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/selection/linear.h"

namespace mxq::checkpoint {

// That of one set of matrices. It is found once, when it is first wanted. Thread-safe.
class SharedScale {
 public:
  // `values` are some of `tensor`'s. Call it only before the others.
  void Add(const ModelTensor& tensor, View values);

  // Where the set's tensors are stored.
  const std::vector<SharedFile>& files() const { return files_; }
  const std::string& names() const { return names_; }

  // The one that all of its matrices have already, if there is such. This may read a little.
  absl::StatusOr<std::optional<float>> FindKept(bool inverted = false) const;

  // That, or else one for their largest magnitude. Threads that call at once share the reading.
  absl::StatusOr<float> Get(bool inverted = false);

 private:
  struct Piece {
    size_t member;
    int64_t at;
  };

  absl::StatusOr<float> ReadLargest(const Piece& piece, std::vector<std::byte>& buffer) const;

  std::vector<View> members_;
  std::vector<QuantizedWeight> quantized_;  // Those of them that are.
  std::vector<SharedFile> files_;
  std::string names_;
  std::vector<Piece> pieces_;

  std::atomic<size_t> begun_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t ended_ = 0;
  absl::Status status_;
  float largest_ = 0;
};

// For each tensor that is to be in NVFP4: the scale of each of its matrices, in order. Each expert
// has scales of its own.
using SharedScales = std::map<std::string, std::vector<std::shared_ptr<SharedScale>>>;
SharedScales ShareScales(std::span<const Linear> linears, const ModelTensors& tensors,
                         const Family& family);

}  // namespace mxq::checkpoint
