// What calls run on.
#pragma once

#include "mxq/base/worker_pool.h"
#include "mxq/server/resources/call_registry.h"
#include "mxq/server/resources/device_monitor.h"
#include "mxq/server/resources/device_pool.h"
#include "mxq/server/resources/intake.h"
#include "mxq/server/resources/tensor_store.h"
#include "mxq/server/telemetry/metrics.h"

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
