// XXH3-64, which notices damage at the speed of memory. It is no defence against forgery.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace mxq::checkpoint {

// 16 hexadecimal digits, in lower case.
std::string ChecksumOf(std::span<const std::byte> bytes);
std::string ChecksumOf(std::string_view text);

// ChecksumOf all that was added.
class RunningChecksum {
 public:
  RunningChecksum();

  void Add(std::span<const std::byte> bytes);
  std::string text() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace mxq::checkpoint
