// From a Status to a Python exception. All of this needs the GIL.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "mxq/client/python/native/module.h"

namespace mxq::python {

// Throws the exception that mxq._errors makes of it.
[[noreturn]] void Raise(const absl::Status& error);

inline void OrRaise(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  OrRaise(result.status());
  return *std::move(result);
}

// For an error in reading a checkpoint: what the file is blamed for becomes DATA_LOSS.
absl::Status BlamingTheFile(const absl::Status& status);

// A message may hold bytes that are not UTF-8.
nb::str TextOf(std::string_view bytes);

}  // namespace mxq::python
