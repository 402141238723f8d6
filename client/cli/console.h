// How a command reaches whoever runs it: the program `mxq`, or Python.
#pragma once

#include <memory>
#include <string>

#include "mxq/base/progress.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/client/cli/progress.h"
#include "mxq/client/cli/report_text.h"
#include "mxq/client/cpp/client.h"

namespace mxq::cli {

class Console {
 public:
  virtual ~Console() = default;

  // These two may be called on any thread.
  virtual void Warn(const std::string& warning) = 0;
  virtual void Tell(const std::string& news) = 0;

  virtual void Show(const checkpoint::Report& report, bool json, Detail detail) = 0;

  // It lives while the work runs. Null if the progress is shown in another way.
  virtual std::unique_ptr<ProgressBar> NewProgressBar() = 0;

  // Before the first use of gRPC.
  virtual void PrepareForServers() = 0;

  virtual Progress& progress() = 0;
  virtual CallOptions bounds() const = 0;  // Of the whole command.
};

}  // namespace mxq::cli
