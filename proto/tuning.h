// Making a process suit gRPC's bulk transfers.
#pragma once

namespace mxq {

// How much gRPC reads from a socket at a time, once the process is tuned: little enough to be in a
// core's cache when it is copied.
inline constexpr int kReadChunkBytes = 256 << 10;

// Changes settings of malloc, Abseil and gRPC that hold for the whole process, and can halve its
// rate if left alone. So a program calls this, before it first uses gRPC; a library does not.
void TuneProcess();

// Call this before making a channel or a server. Otherwise gRPC shuts down with the last of them,
// which can take ten seconds after a write has had to wait.
void KeepGrpcRunning();

}  // namespace mxq
