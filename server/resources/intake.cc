#include "mxq/server/resources/intake.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "mxq/server/limits.h"

namespace mxq::server {
namespace {

// What one call may have on its way: the largest message, and a window of as much again.
constexpr int64_t kBytesUnderWay = 2 * kMaxRequestBytes;

// More than a call's headers take, and than HTTP/2 and TLS add to a message.
constexpr int64_t kHeaderBytes = 16 << 10;
int64_t WithFraming(int64_t message_bytes) { return message_bytes + message_bytes / 64 + 128; }

constexpr int64_t kAuditsToARoutineReading = 10;

// More than pings and health checks bring between two readings.
constexpr int64_t kChatterBytes = 1 << 20;

}  // namespace

Intake::Account::Account(Intake& intake, const std::string& connection, Refuse refuse)
    : intake_(intake) {
  const std::lock_guard lock(intake_.mutex_);
  connection_ = &intake_.connections_[connection];
  connection_->given_bytes += kHeaderBytes;
  call_ = connection_->calls.insert(connection_->calls.end(), {std::move(refuse)});
}

Intake::Account::~Account() {
  const std::lock_guard lock(intake_.mutex_);
  connection_->calls.erase(call_);
}

void Intake::Account::BeginRead() {
  const std::lock_guard lock(intake_.mutex_);
  call_->read = Read{.number = intake_.reads_++, .first_backlog = connection_->most_backlog};
}

void Intake::Account::EndRead(int64_t message_bytes) {
  const std::lock_guard lock(intake_.mutex_);
  connection_->given_bytes += WithFraming(message_bytes);
  call_->read.reset();
}

void Intake::Account::WriteOff() { EndRead(kBytesUnderWay); }

void Intake::Connection::Weigh(int64_t read_bytes) {
  least_backlog = read_bytes - given_bytes;
  most_backlog = read_bytes - given_before_audit;
  settled_backlog =
      std::min(settled_backlog.value_or(*most_backlog) + kChatterBytes, *most_backlog);
  for (Call& call : calls) {
    if (call.read && !call.read->first_backlog) call.read->first_backlog = most_backlog;
  }
}

int64_t Intake::Connection::GrowthDuring(const Call& call) const {
  return call.read && call.read->first_backlog ? least_backlog - *call.read->first_backlog : 0;
}

int64_t Intake::Connection::growth() const {
  int64_t most = 0;
  for (const Call& call : calls) most = std::max(most, GrowthDuring(call));
  return most;
}

void Intake::Connection::ForgetBacklog() {
  most_backlog.reset();
  for (Call& call : calls) {
    if (call.read) call.read->first_backlog.reset();
  }
}

int64_t Intake::Connection::lawful_bytes() const {
  return (std::ssize(calls) + 1) * kBytesUnderWay;
}

std::vector<std::string> Intake::Audit(const Meter& meter) {
  if (!BeginAudit()) return {};
  const std::unordered_map<std::string, int64_t> read_bytes = meter();
  Verdicts verdicts;
  std::vector<std::string> flooded;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, bytes] : read_bytes) connections_.try_emplace(name);
    std::erase_if(connections_, [&](const auto& named) {
      return named.second.calls.empty() && !read_bytes.contains(named.first);
    });
    for (auto& [name, connection] : connections_) {
      const auto found = read_bytes.find(name);
      found != read_bytes.end() ? connection.Weigh(found->second) : connection.ForgetBacklog();
      FindOversized(connection, verdicts);
    }
    KeepToBudget(verdicts);
    flooded = FindFlooded();
  }
  for (const auto& [refuse, why] : verdicts) refuse(why);
  return flooded;
}

bool Intake::BeginAudit() {
  const std::lock_guard lock(mutex_);
  reads_at_last_audit_ = std::exchange(reads_at_this_audit_, reads_);
  const auto is_slow = [this](const Call& call) {
    return call.read && call.read->number < reads_at_last_audit_;
  };
  const auto needs_watching = [&](const auto& named) {
    const Connection& connection = named.second;
    return std::ranges::any_of(connection.calls, is_slow) ||
           connection.stray_bytes() > connection.lawful_bytes();
  };
  const bool is_due = ++audits_ % kAuditsToARoutineReading == 0 ||
                      std::ranges::any_of(connections_, needs_watching);
  for (auto& [name, connection] : connections_) {
    connection.given_before_audit = connection.given_bytes;
    if (!is_due) connection.ForgetBacklog();
  }
  return is_due;
}

// Of the calls that waited through most of the growth, the last to begin is taken for its cause,
// since the others waited quietly until then. If it goes on without that one, they all go.
void Intake::FindOversized(Connection& connection, Verdicts& verdicts) const {
  const int64_t growth = connection.growth();
  if (growth <= connection.lawful_bytes()) return;
  std::vector<Call*> suspects;
  for (Call& call : connection.calls) {
    if (connection.GrowthDuring(call) > growth / 2) suspects.push_back(&call);
  }
  const Read last =
      *std::ranges::max(suspects, {}, [](Call* call) { return call->read->number; })->read;
  if (last.number >= reads_at_last_audit_) return;  // It may be about to end.
  if (last.is_refused) return;  // A busy server has yet to end it, and the others are not to blame.
  const absl::Status why = absl::ResourceExhaustedError(absl::StrFormat(
      "a request that is still arriving is larger than max_request_bytes, %d", kMaxRequestBytes));
  for (Call* call : suspects) {
    call->read->is_suspect = true;
    if (!last.is_suspect && call->read->number != last.number) continue;
    call->read->is_refused = true;
    verdicts.emplace_back(call->refuse, why);
  }
  connection.ForgetBacklog();
  connection.settled_backlog.reset();
}

void Intake::KeepToBudget(Verdicts& verdicts) {
  std::vector<std::pair<int64_t, Connection*>> growths;
  int64_t total = 0;
  for (auto& [name, connection] : connections_) {
    total += growths.emplace_back(connection.growth(), &connection).first;
  }
  if (total <= budget_bytes_) return;
  const absl::Status why = absl::ResourceExhaustedError(
      absl::StrFormat("over %d bytes of requests are arriving at once, and this connection has the "
                      "most; send fewer at a time",
                      budget_bytes_));
  std::ranges::sort(growths, std::greater());
  for (const auto& [growth, connection] : growths) {
    for (const Call& call : connection->calls) {
      if (connection->GrowthDuring(call) > growth / 2) verdicts.emplace_back(call.refuse, why);
    }
    connection->ForgetBacklog();
    connection->settled_backlog.reset();
    total -= growth;
    if (total <= budget_bytes_) return;
  }
}

// The margin gives FindOversized the time to end just one call.
std::vector<std::string> Intake::FindFlooded() {
  std::vector<std::string> flooded;
  for (auto& [name, connection] : connections_) {
    if (connection.stray_bytes() <= connection.lawful_bytes() + budget_bytes_ / 4) continue;
    flooded.push_back(name);
    connection.settled_backlog.reset();
  }
  return flooded;
}

}  // namespace mxq::server
