// A client's servers: which connection is least busy, and which server to leave alone for now.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/connection.h"

namespace mxq {

// Thread-safe.
class Fleet {
  struct Server;

 public:
  // One call's place on a connection, for as long as this lives.
  class Lane {
   public:
    Lane(Fleet& fleet, std::shared_ptr<Server> server, size_t index);
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;
    ~Lane();

    const std::shared_ptr<Connection>& connection() const;

    // After a setback, the server is left alone for a time that grows with each one in a row.
    // Unless it is only full, it is also down: it gets no work while another is up, until it
    // answers a probe.
    void ReportSetback(const absl::Status& status) const;
    void ReportSuccess() const;

   private:
    Fleet& fleet_;
    const std::shared_ptr<Server> server_;
    const size_t index_;
  };

  Fleet(RemoteOptions options, Dialing dialing);

  const RemoteOptions& options() const { return options_; }
  const Dialing& dialing() const { return dialing_; }

  int size() const;  // In servers.

  // How many more streams it would take to keep every connection busy.
  int64_t SpareStreams() const;

  // The least busy connection, however busy. Waits while every server is being left alone, and
  // fails only as `options` say.
  absl::StatusOr<std::unique_ptr<Lane>> Take(const CallOptions& options);

  // The same if it could do with another stream, or else null at once.
  std::unique_ptr<Lane> TakeSpare();

  // On a different connection each time.
  std::vector<std::unique_ptr<Lane>> TakeOneOfEachServer();

 private:
  using Clock = std::chrono::steady_clock;

  std::unique_ptr<Lane> TakeLeastBusy(int too_busy);
  void SetEndpoints(const std::vector<Endpoint>& endpoints);
  void ProbeThoseDown(const std::stop_token& stop);
  void Tend(const std::stop_token& stop);

  const RemoteOptions options_;
  const Dialing dialing_;
  Resolver resolver_;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Server>> servers_;  // Never empty.
  size_t turn_;                                   // Equally busy servers take turns.
  size_t rounds_ = 0;                             // Of TakeOneOfEachServer.
  std::jthread tender_;
};

}  // namespace mxq
