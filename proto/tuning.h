// Making a process suit gRPC's bulk transfers.
#pragma once

namespace mxq {

// Changes settings of malloc, Abseil and gRPC that hold for the whole process, and can halve its
// rate if left alone. So a program calls this, before it first uses gRPC; a library does not.
void TuneProcess();

}  // namespace mxq
