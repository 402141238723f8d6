// How a Status becomes the program's exit status.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace mxq::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitWrongCall = 2;

inline constexpr char kWrongCallMark[] = "mxq/wrong-call";

// Marks an error as one of the arguments alone, whatever files and servers there are.
inline absl::Status WrongCall(absl::Status status) {
  status.SetPayload(kWrongCallMark, {});  // Does nothing to an OK status.
  return status;
}

inline int ExitStatusOf(const absl::Status& status) {
  if (status.ok()) return kExitSuccess;
  return status.GetPayload(kWrongCallMark) ? kExitWrongCall : kExitFailure;
}

}  // namespace mxq::cli
