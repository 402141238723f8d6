// Making calls, some with a mishap, and judging how they end.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "mxq/base/status.h"
#include "mxq/tests/harness/inputs.h"
#include "mxq/tests/soak/connection.h"

namespace mxq::soak {

// What the server's --max-idle-seconds must be, and the life of each resident tensor. They are
// short, so that stalls are cut off, and a tensor goes if a mishap befalls its deletion.
inline constexpr std::chrono::seconds kIdleTimeout{2};
inline constexpr std::chrono::seconds kTimeToLive{4};

// Calls, by "METHOD MISHAP CODE".
using Tally = std::map<std::string, int64_t>;

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);
absl::Status Parse(const grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message);

// One client. Its errors are ABORTED where the server had a right to end the call so, which ends a
// scenario and no more. Any other is a finding.
class Caller {
 public:
  Caller(int port, int index, uint64_t seed);

  test::Random& random() { return random_; }
  const Tally& tally() const { return tally_; }
  int64_t calls() const { return calls_; }

  // The tensors that are used from here on are also made from here on.
  void BeginScenario();
  absl::Status DeleteScenarioTensors();

  // The replies to an RPC of mxq.v1, which must end with `expected`.
  absl::StatusOr<Messages> Call(const std::string& method, const Messages& requests,
                                absl::StatusCode expected = absl::StatusCode::kOk);

  // As Call, but the last request waits for as long as several calls take.
  absl::StatusOr<Messages> CallSlowly(const std::string& method, const Messages& requests,
                                      absl::StatusCode expected);

  // The only reply.
  template <typename Response>
  absl::StatusOr<Response> Ask(const std::string& method, const Messages& requests) {
    MXQ_ASSIGN_OR_RETURN(const Messages replies, Call(method, requests));
    if (replies.size() != 1) return absl::DataLossError(method + " gave other than one reply");
    Response response;
    MXQ_RETURN_IF_ERROR(Parse(replies.front(), response));
    return response;
  }

 private:
  absl::StatusOr<Messages> Call(const std::string& method, const Messages& requests,
                                absl::StatusCode expected, const Mishap& mishap);
  Mishap DrawMishap();
  bool IsExcused(const absl::Status& status, const Mishap& mishap, Clock::duration took) const;

  Connection connection_;
  test::Random random_;
  Tally tally_;
  int64_t calls_ = 0;
  Clock::time_point scenario_start_;
  std::string scenario_tag_;
  Clock::duration usual_latency_{};
};

}  // namespace mxq::soak
