// Finding the calls whose messages would fill gRPC's memory, while those are still arriving.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace mxq::server {

// gRPC buffers a whole message, of up to 4 GiB, before it looks at its size. Its one defence is to
// end anyone's calls at random when its memory is full, and it tells nobody whose bytes it holds.
//
// So this keeps books. A connection's backlog is what gRPC has read from it, less what its calls
// have been given. A call that waits for one message while the backlog grows by more than all those
// calls could lawfully have on their way is refused. If no call accounts for a backlog, as when it
// is for gRPC's own health or reflection service, the connection is closed. Thread-safe.
class Intake {
  struct Call;
  struct Connection;

 public:
  using Refuse = std::function<void(const absl::Status&)>;
  using Meter = std::function<std::unordered_map<std::string, int64_t>()>;

  // One call's entry in the books.
  class Account {
   public:
    // `refuse` runs in Audit, perhaps just after the account is destroyed.
    Account(Intake& intake, const std::string& connection, Refuse refuse);
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;
    ~Account();

    void BeginRead();
    void EndRead(int64_t message_bytes);
    // For a call that ends before its input has: gRPC drops whatever had come of that.
    void WriteOff();

   private:
    Intake& intake_;
    Connection* connection_;
    std::list<Call>::iterator call_;
  };

  // `budget_bytes` is for the messages that are arriving on all connections together.
  explicit Intake(int64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // To be called often, from one thread. `meter` gives the bytes read from each connection, and is
  // asked only now and then while nothing is amiss. The result is the connections to close.
  std::vector<std::string> Audit(const Meter& meter);

 private:
  // A wait for one message.
  struct Read {
    int64_t number = 0;                    // Later ones have higher numbers.
    std::optional<int64_t> first_backlog;  // As near to its start as is known.
    bool is_refused = false;
    bool is_suspect = false;  // Another was refused in its place.
  };

  struct Call {
    Refuse refuse;
    std::optional<Read> read;
  };

  struct Connection {
    void Weigh(int64_t read_bytes);
    int64_t GrowthDuring(const Call& call) const;
    int64_t growth() const;  // The most during any read.
    void ForgetBacklog();
    int64_t lawful_bytes() const;
    int64_t stray_bytes() const { return settled_backlog ? least_backlog - *settled_backlog : 0; }

    std::list<Call> calls;
    int64_t given_bytes = 0;
    // Calls are given bytes while the meter is read, so a backlog is known only within bounds.
    int64_t given_before_audit = 0;
    int64_t least_backlog = 0;
    std::optional<int64_t> most_backlog;
    std::optional<int64_t> settled_backlog;  // What is put down to chatter, or was dropped.
  };

  using Verdicts = std::vector<std::pair<Refuse, absl::Status>>;

  bool BeginAudit();
  void FindOversized(Connection& connection, Verdicts& verdicts) const;
  void KeepToBudget(Verdicts& verdicts);
  std::vector<std::string> FindFlooded();

  const int64_t budget_bytes_;

  std::mutex mutex_;
  std::unordered_map<std::string, Connection> connections_;  // Open, or with calls.
  int64_t audits_ = 0;
  int64_t reads_ = 0;
  int64_t reads_at_this_audit_ = 0;
  int64_t reads_at_last_audit_ = 0;
};

}  // namespace mxq::server
