#include "mxq/base/shortage.h"

#include <exception>
#include <new>
#include <system_error>

namespace mxq {
namespace {

// Made at the start, since a copy needs no memory. They are never destroyed.
const absl::Status& kOutOfMemory = *new absl::Status(absl::ResourceExhaustedError("out of memory"));
const absl::Status& kOutOfThreads = *new absl::Status(absl::ResourceExhaustedError(
    "cannot start a thread: out of memory, or at the limit on processes"));

}  // namespace

const absl::Status* Shortage() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    return &kOutOfMemory;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again) return &kOutOfThreads;
  } catch (...) {
    return nullptr;
  }
  return nullptr;
}

}  // namespace mxq
