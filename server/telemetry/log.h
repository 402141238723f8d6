// Structured logs: one line for each event, on standard error.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "mxq/base/enum_names.h"

namespace mxq::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kLogfmt, kJson };

struct LogField {
  const char* key;
  std::variant<std::string, int64_t, double> value;
};

// Nothing is logged before this, which also takes over gRPC's own log. A thread of its own writes
// the lines, so a reader that stalls costs the oldest of them, and never blocks a call.
void StartLog(LogLevel least, LogFormat format);

// Waits up to a second for the lines so far to be written.
void FlushLog();

bool Logs(LogLevel level);

// `message` is the same for every event of a kind. Values may be any bytes; empty ones are left
// out.
void Log(LogLevel level, std::string_view message, std::initializer_list<LogField> fields = {});

}  // namespace mxq::server

MXQ_ENUM_NAMES(mxq::server::LogLevel, "level", "debug", "info", "warning", "error");
MXQ_ENUM_NAMES(mxq::server::LogFormat, "format", "logfmt", "json");
