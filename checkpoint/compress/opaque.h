// Files that are compressed with no look at what they hold, such as PyTorch's pickles.
#pragma once

#include <cstdint>

#include "mxq/checkpoint/safetensors/safetensors.h"

namespace mxq::checkpoint {

// Any file of `bytes`, as if it had no header and two tensors. In planes of four bytes, the
// exponents of fp32 and of bf16 stand apart wherever the values start.
inline Safetensors AsOpaque(const SharedFile& file, int64_t bytes) {
  const int64_t rest = bytes % 4;
  const int64_t whole = bytes - rest;
  return {.file = file,
          .tensors = {{"words", {{"words", StoredType::kU32, {whole / 4}}, file, 0, whole}},
                      {"rest", {{"rest", StoredType::kU8, {rest}}, file, whole, rest}}}};
}

inline bool IsOpaque(const Safetensors& file) { return file.data_start == 0; }

}  // namespace mxq::checkpoint
