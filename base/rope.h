// Bytes that lie in pieces, as a transport delivers them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "mxq/base/copy.h"

namespace mxq {

// A view that is consumed from its front. It does not own the bytes.
class Rope {
 public:
  using Bytes = std::span<const std::byte>;

  Rope() = default;
  explicit Rope(Bytes bytes) { Append(bytes); }

  void Append(Bytes bytes) {
    if (bytes.empty()) return;
    pieces_.push_back(bytes);
    size_ += std::ssize(bytes);
  }

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Removes the first piece, or `limit` bytes of it. Requires !empty().
  Bytes TakePiece(int64_t limit = INT64_MAX) {
    Bytes& front = pieces_[first_];
    const Bytes taken = front.first(std::min(std::ssize(front), limit));
    front = front.subspan(taken.size());
    if (front.empty()) ++first_;
    size_ -= std::ssize(taken);
    return taken;
  }

  // These remove bytes too, and require that there are so many.
  Rope Take(int64_t bytes) {
    Rope taken;
    while (taken.size() < bytes) taken.Append(TakePiece(bytes - taken.size()));
    return taken;
  }

  void TakeInto(std::span<std::byte> into, Reuse reuse = Reuse::kSoon) {
    while (!into.empty()) {
      const Bytes piece = TakePiece(std::ssize(into));
      CopyBytes(piece, into.data(), reuse);
      into = into.subspan(piece.size());
    }
  }

 private:
  std::vector<Bytes> pieces_;
  size_t first_ = 0;
  int64_t size_ = 0;
};

}  // namespace mxq
