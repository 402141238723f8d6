// mxq throws nothing, but the standard library does, on any thread, when the system has no more.
#pragma once

namespace mxq {

// For a terminate handler: what the process has run out of, or null if it is ending for a bug.
const char* Shortage();

}  // namespace mxq
