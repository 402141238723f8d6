#include "mxq/server/telemetry/log.h"

#include <grpc/support/log.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <chrono>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace mxq::server {
namespace {

constexpr size_t kQueuedLines = 4096;

struct State {
  LogLevel least;
  LogFormat format;
  std::shared_ptr<spdlog::details::thread_pool> writer =
      std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
  std::shared_ptr<spdlog::logger> logger = std::make_shared<spdlog::async_logger>(
      "mxq", std::make_shared<spdlog::sinks::stderr_sink_st>(), writer,
      spdlog::async_overflow_policy::overrun_oldest);
};

const State* state = nullptr;  // Never destroyed: gRPC's threads log until the very end.

// JSON, in ASCII, so that no text can end a line or steer a terminal.
std::string Encoded(const LogField& field) {
  const auto json =
      std::visit([](const auto& value) { return nlohmann::json(value); }, field.value);
  return json.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

void Append(const LogField& field, std::string& line) {
  std::string value = Encoded(field);
  if (value == "\"\"") return;
  if (state->format == LogFormat::kJson) {
    absl::StrAppend(&line, line.empty() ? "{\"" : ",\"", field.key, "\":", value);
    return;
  }
  if (value.find_first_of(" =\\") == std::string::npos) std::erase(value, '"');
  absl::StrAppend(&line, line.empty() ? "" : " ", field.key, "=", value);
}

void LogForGrpc(gpr_log_func_args* event) {
  Log(event->severity == GPR_LOG_SEVERITY_ERROR ? LogLevel::kWarning : LogLevel::kDebug, "grpc",
      {{"detail", event->message}});
}

}  // namespace

void StartLog(LogLevel least, LogFormat format) {
  state = new State{least, format};
  state->logger->set_pattern("%v");
  gpr_set_log_function(LogForGrpc);
}

bool Logs(LogLevel level) { return state != nullptr && level >= state->least; }

void Log(LogLevel level, std::string_view message, std::initializer_list<LogField> fields) {
  if (!Logs(level)) return;
  std::string line;
  Append({"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
         line);
  Append({"level", NameOf(level)}, line);
  Append({"msg", std::string(message)}, line);
  for (const LogField& field : fields) Append(field, line);
  if (state->format == LogFormat::kJson) line += '}';
  state->logger->log(spdlog::level::info, line);
}

// The writer takes the flush from its queue only after it has written all that came before.
void FlushLog() {
  if (state == nullptr) return;
  state->logger->flush();
  for (int waited_ms = 0; waited_ms < 1000 && state->writer->queue_size() > 0; ++waited_ms) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace mxq::server
