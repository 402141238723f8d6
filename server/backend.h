// What calls run on.
#pragma once

#include "mxq/kernels/worker_pool.h"
#include "mxq/server/call_registry.h"
#include "mxq/server/device_monitor.h"
#include "mxq/server/device_pool.h"
#include "mxq/server/intake.h"
#include "mxq/server/metrics.h"
#include "mxq/server/tensor_store.h"

namespace mxq::server {

// All of it outlives every call.
struct Backend {
  DevicePool& devices;
  DeviceMonitor& monitor;
  TensorStore& tensors;
  CallRegistry& calls;
  Intake& intake;
  Metrics& metrics;
  WorkerPool& workers;  // Step the calls that are woken by a thread with other duties.
};

}  // namespace mxq::server
