#include "mxq/base/shortage.h"

#include <exception>
#include <new>
#include <system_error>

namespace mxq {

const char* Shortage() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again) {
      return "cannot start a thread: out of memory, or at the limit on processes";
    }
  } catch (...) {
    return nullptr;
  }
  return nullptr;
}

}  // namespace mxq
