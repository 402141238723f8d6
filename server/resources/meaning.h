// All that decides how an operand's bytes are read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "mxq/kernels/plan/operand.h"

namespace mxq::server {

// A tensor that was made as one operand may be read as another only if their meanings are equal.
class Meaning {
 public:
  explicit Meaning(const Operand& operand);

  bool operator==(const Meaning&) const = default;

  std::string Text() const;

 private:
  // What does not matter stays as it is here.
  ValueType type_;
  Format format_ = Format::kMxfp8;
  Part part_ = Part::kValues;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  ScaleLayout layout_ = ScaleLayout::kCompact;
  bool is_transposed_ = false;
  size_t groups_ = 1;
  size_t groups_hash_ = 0;
};

}  // namespace mxq::server
