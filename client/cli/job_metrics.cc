#include "mxq/client/cli/job_metrics.h"

#include <curl/curl.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "mxq/base/json.h"
#include "mxq/base/random_name.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/checkpoint/store/storage.h"

namespace mxq::cli {
namespace {

constexpr std::chrono::seconds kReportInterval{1};
constexpr long kPushPatienceMs = 3000;  // NOLINT(google-runtime-int): as curl takes it.

double UnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// A reader sees the old text or the new.
absl::Status ReplaceFile(const std::string& path, const std::string& text) {
  const checkpoint::Path staged = absl::StrCat(path, ".", RandomName());
  checkpoint::Storage& storage = checkpoint::StorageOf(staged);
  absl::Status status = checkpoint::WriteTextFile(staged, text);
  if (status.ok()) status = storage.Rename(staged, path, checkpoint::Storage::Target::kReplace);
  if (!status.ok()) storage.Remove(staged, checkpoint::Storage::Depth::kAlone).IgnoreError();
  return WithContext(status, "--metrics-file");
}

// prometheus-cpp's own client has no timeout. The URL may hold a password, so no error has it.
absl::Status Put(const std::string& url, const std::string& text) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_CUSTOMREQUEST, "PUT");
  curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, text.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, kPushPatienceMs);
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_NETRC, CURL_NETRC_OPTIONAL);
  // The wheel's libcurl looks where Debian keeps them.
  if (const char* roots = std::getenv("SSL_CERT_FILE"))
    curl_easy_setopt(curl.get(), CURLOPT_CAINFO, roots);
  curl_easy_setopt(
      curl.get(), CURLOPT_WRITEFUNCTION, +[](char*, size_t, size_t bytes, void*) { return bytes; });
  const CURLcode code = curl_easy_perform(curl.get());
  if (code != CURLE_OK) {
    return absl::UnavailableError(absl::StrCat("--metrics-push: ", curl_easy_strerror(code)));
  }
  long answer = 0;  // NOLINT(google-runtime-int): as curl gives it.
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &answer);
  if (answer / 100 == 2) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("--metrics-push: the gateway answers HTTP ", answer));
}

class Reporter {
 public:
  Reporter(const JobMetrics& metrics, const Progress& progress)
      : metrics_(metrics),
        progress_(progress),
        // A label is UTF-8, and a path may not be.
        labels_{{"command", metrics.command},
                {"output", Json::parse(Dump(metrics.output)).get<std::string>()},
                {"part", metrics.part}} {}

  void End(bool has_failed) { has_failed_ = has_failed; }

  absl::Status WriteFile() {
    return metrics_.file ? ReplaceFile(*metrics_.file, Text()) : absl::OkStatus();
  }

  absl::Status Push() {
    if (!metrics_.gateway) return absl::OkStatus();
    std::string url =
        absl::StrCat(absl::StripSuffix(*metrics_.gateway, "/"), "/metrics/job/mxq-jobs");
    for (const auto& [name, value] : labels_)
      absl::StrAppend(&url, "/", name, "@base64/",
                      value.empty() ? "=" : absl::WebSafeBase64Escape(value));
    return Put(url, Text());
  }

 private:
  std::string Text() {
    const int64_t done = progress_.done;
    if (std::exchange(done_, done) != done) moved_at_ = UnixSeconds();
    prometheus::Registry registry;
    prometheus::BuildCounter()
        .Name("mxq_job_input_bytes_total")
        .Help("Input that is done.")
        .Register(registry)
        .Add(labels_)
        .Increment(static_cast<double>(done));
    const auto gauge = [&](const char* name, const char* help, auto value) {
      prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels_).Set(
          static_cast<double>(value));
    };
    gauge("mxq_job_planned_bytes", "All of the input that is known of.", progress_.total.load());
    gauge("mxq_job_output_bytes", "What it has made, once it has succeeded.",
          progress_.made.load());
    gauge("mxq_job_original_bytes", "What that stands for.", progress_.original.load());
    gauge("mxq_job_start_time_seconds", "When it started.", started_at_);
    gauge("mxq_job_last_progress_time_seconds", "When more input was last done.", moved_at_);
    gauge("mxq_job_running", "1 until it ends by itself.", !has_failed_.has_value());
    gauge("mxq_job_failed", "1 if it ended with an error.", has_failed_.value_or(false));
    return prometheus::TextSerializer().Serialize(registry.Collect());
  }

  const JobMetrics& metrics_;
  const Progress& progress_;
  const prometheus::Labels labels_;
  const double started_at_ = UnixSeconds();
  double moved_at_ = started_at_;
  int64_t done_ = 0;
  std::optional<bool> has_failed_;  // Once it has ended.
};

}  // namespace

absl::Status RunReporting(const JobMetrics& metrics, Console& console,
                          const std::function<absl::Status()>& job) {
  if (!metrics.file && !metrics.gateway) return job();
  Reporter reporter(metrics, console.progress());
  MXQ_RETURN_IF_ERROR(reporter.WriteFile());
  bool has_warned = false;
  const auto report = [&] {
    absl::Status status = reporter.WriteFile();
    status.Update(reporter.Push());
    if (!status.ok() && !std::exchange(has_warned, true))
      console.Warn(absl::StrCat(status.message(), "; going on"));
  };
  absl::Status status;
  {
    const std::jthread meanwhile([&](const std::stop_token& stop) {
      do {
        report();
      } while (Sleep(kReportInterval, stop));
    });
    status = job();
  }
  reporter.End(!status.ok());
  report();
  return status;
}

}  // namespace mxq::cli
