// A guard against a fault in gRPC 1.51.
#pragma once

namespace mxq {

// Call this before making a channel or a server.
//
// gRPC 1.51 destroys its event engine with the last channel, and its poller thread aborts the
// process if it ever finds the engine's descriptor closed. This keeps one engine for good.
void KeepEventEngineAlive();

}  // namespace mxq
