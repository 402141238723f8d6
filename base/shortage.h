// mxq throws nothing, but the standard library does, on any thread, when the system has no more.
#pragma once

#include <exception>

#include "absl/status/status.h"

namespace mxq {

// For a handler of exceptions or of terminate: what the process has run out of, or null for a bug.
const absl::Status* Shortage();

// What `function` gives, a Status or a StatusOr, or else RESOURCE_EXHAUSTED. Out of a thread, the
// exception would end the process, which may be somebody's training run.
template <typename Function>
auto ReportingShortage(const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::exception&) {
    if (const absl::Status* shortage = Shortage()) return *shortage;
    throw;
  }
}

}  // namespace mxq
