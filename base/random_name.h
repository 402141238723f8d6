// Names that cannot be guessed.
#pragma once

#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/strings/str_format.h"

namespace mxq {

// 128 random bits, in hexadecimal.
inline std::string RandomName() {
  std::array<uint64_t, 2> bits{};
  if (getentropy(bits.data(), sizeof(bits)) != 0) std::abort();  // Not on any Linux since 3.17.
  return absl::StrFormat("%016x%016x", bits[0], bits[1]);
}

}  // namespace mxq
