// The layers that an engine must not take for quantized.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "mxq/client/checkpoint/convert/linear.h"

namespace mxq::checkpoint {

struct IgnoreList {
  struct Overlap {
    std::string quantized;
    bool between_dots = false;  // As "a.b" is in "a.b.c", but not in "a.b_c".
  };

  std::set<std::string> modules;
  // For modules that are not in the files, or that engines rename. Each is matched from the start
  // of a module's name, and means the same to RE2 and to Python.
  std::set<std::string> patterns;
  // The `modules` that are part of a quantized one's name, which loose matching would catch.
  std::map<std::string, Overlap> inside_quantized;
};

IgnoreList ListSkipped(std::span<const Linear> linears);

}  // namespace mxq::checkpoint
