// mxq-server's command line.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/engine/engine.h"
#include "mxq/server/options.h"
#include "mxq/server/telemetry/log.h"

namespace mxq::server {

struct Flags {
  std::string devices = "auto";
  EngineOptions engine;
  ServerOptions server;
  // These replace their namesakes above, with defaults that depend on the devices.
  std::optional<int64_t> staging_bytes;
  std::optional<int> max_streams;
  std::chrono::seconds grace{10};
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kLogfmt;
};

// Nothing, if help or the version was asked for and has been printed.
absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, const char* const* argv);

}  // namespace mxq::server
