#include <functional>

#include "mxq/base/status.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/work.h"

namespace mxq::cli {

absl::Status Compress(Call call, const checkpoint::CompressOptions& options) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::Compression compression,
                       checkpoint::PlanCompression(call.input, options));
  if (options.lossy.empty()) call.engine = CpuByDefault(call.engine);
  return WriteOutput(
      call, std::bind_front(checkpoint::RunCompression, std::ref(compression), call.output));
}

absl::Status Decompress(Call call) {
  MXQ_ASSIGN_OR_RETURN(checkpoint::Decompression decompression,
                       checkpoint::PlanDecompression(call.input));
  call.engine = CpuByDefault(call.engine);
  return WriteOutput(
      call, std::bind_front(checkpoint::RunDecompression, std::ref(decompression), call.output));
}

}  // namespace mxq::cli
