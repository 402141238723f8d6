// Bytes read and written as wider values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace mxq::checkpoint {

// As a span of `T`, of bytes that need no alignment and hold no objects of that type.
template <typename T>
class Words {
 public:
  using Word = std::remove_const_t<T>;
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;

  explicit Words(std::span<Byte> bytes) : first_(bytes.data()), size_(bytes.size() / sizeof(T)) {}

  size_t size() const { return size_; }

  Word operator[](size_t index) const {
    Word word;
    std::memcpy(&word, first_ + index * sizeof(T), sizeof(T));
    return word;
  }

  void Set(size_t index, Word word) const {
    std::memcpy(first_ + index * sizeof(T), &word, sizeof(T));
  }

 private:
  Byte* const first_;
  const size_t size_;
};

// Calls `function` with an unsigned integer of `width` bytes, so that its loops vectorize.
template <typename Function>
void WithWord(int width, const Function& function) {
  if (width == 2) return function(uint16_t{});
  if (width == 4) return function(uint32_t{});
  if (width == 8) return function(uint64_t{});
  function(uint8_t{});
}

}  // namespace mxq::checkpoint
