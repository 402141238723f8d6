// Looping over an enum.
#pragma once

#include <cstddef>
#include <vector>

#include "mxq/kernels/plan/names.h"

namespace mxq::test {

template <typename Enum>
std::vector<Enum> Every() {
  std::vector<Enum> values;
  values.reserve(EnumNames<Enum>::kNames.size());
  for (size_t i = 0; i < EnumNames<Enum>::kNames.size(); ++i)
    values.push_back(static_cast<Enum>(i));
  return values;
}

}  // namespace mxq::test
