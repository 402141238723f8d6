// What the implementations of Client are given.
#pragma once

#include "mxq/client/cpp/client.h"

namespace mxq {

// One Client::Run. The source and the sink fail once the options say so.
struct Work {
  const Plan& plan;
  Source source;
  Sink sink;
  const InputBytes* inputs;  // What the source reads, as far as that is in memory.
  const CallOptions& options;
};

// Likewise, of a matmul.
struct MatmulWork {
  const MatmulPlan& plan;
  MatmulSource source;
  ProductSink sink;
  const CallOptions& options;
};

}  // namespace mxq
