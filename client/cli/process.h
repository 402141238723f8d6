// Signals and limits of the whole process.
#pragma once

namespace mxq::cli {

// Makes SIGINT, SIGTERM, SIGHUP and a lack of memory or threads remove any partial output before
// they end the process, and allows as many open shards as the system will. Call it before any
// thread starts.
void PrepareProcess();

}  // namespace mxq::cli
