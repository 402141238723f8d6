#include "mxq/tests/soak/caller.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "mxq/base/random_name.h"
#include "mxq/proto/mapping.h"

namespace mxq::soak {
namespace {

using enum Mishap::Kind;

constexpr std::array kMishapNames = {"none", "cancellation", "deadline", "stalled-reader",
                                     "stalled-writer"};

std::string PathOf(const std::string& method) {
  const char* const service =
      method.find("Tensor") != std::string::npos ? "Tensor" : "Quantization";
  return absl::StrFormat("/mxq.v1.%sService/%s", service, method);
}

// One that the soak sets low. Its requests are too small to meet any other.
bool NamesATightLimit(const absl::Status& refusal) {
  constexpr std::array kCauses = {"streams are open", "calls are waiting",
                                  "no staging memory came free", "no room for a resident tensor"};
  const std::string message(refusal.message());
  return std::ranges::any_of(
      kCauses, [&](const char* cause) { return message.find(cause) != std::string::npos; });
}

}  // namespace

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

absl::Status Parse(const grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message) {
  grpc::Slice slice;
  if (buffer.DumpToSingleSlice(&slice).ok() &&
      message.ParseFromArray(slice.begin(), slice.size())) {
    return absl::OkStatus();
  }
  return absl::DataLossError("a reply is no " + message.GetTypeName());
}

Caller::Caller(int port, int index, uint64_t seed)
    : connection_(port, /*narrow=*/index % 2 == 1), random_(seed << 32 | index) {}

void Caller::BeginScenario() {
  scenario_start_ = Clock::now();
  scenario_tag_ = RandomName();
}

absl::Status Caller::DeleteScenarioTensors() {
  v1::DeleteTaggedTensorsRequest request;
  request.add_tags(scenario_tag_);
  return Call("DeleteTaggedTensors", {Serialize(request)}).status();
}

absl::StatusOr<Messages> Caller::Call(const std::string& method, const Messages& requests,
                                      absl::StatusCode expected) {
  return Call(method, requests, expected, DrawMishap());
}

absl::StatusOr<Messages> Caller::CallSlowly(const std::string& method, const Messages& requests,
                                            absl::StatusCode expected) {
  const auto delay = std::chrono::duration_cast<std::chrono::microseconds>(4 * usual_latency_);
  return Call(method, requests, expected, {kStalledWriter, delay});
}

absl::StatusOr<Messages> Caller::Call(const std::string& method, const Messages& requests,
                                      absl::StatusCode expected, const Mishap& mishap) {
  const Clock::time_point start = Clock::now();
  Reply reply = connection_.Call(PathOf(method), requests, scenario_tag_, mishap);
  const Clock::duration took = Clock::now() - start;
  if (mishap.kind == kNone) usual_latency_ += (took - usual_latency_) / 16;

  const absl::StatusCode code = reply.status.code();
  const std::string kind =
      absl::StrFormat("%s %s", method, kMishapNames[static_cast<int>(mishap.kind)]);
  ++calls_;
  ++tally_[kind + " " + absl::StatusCodeToString(code)];
  if (code == expected) return std::move(reply.messages);
  if (IsExcused(reply.status, mishap, took)) return absl::AbortedError("");
  return absl::UnknownError(absl::StrFormat(
      "%s: expected %s, got %s after %.3f s", kind, absl::StatusCodeToString(expected),
      reply.status.ToString(), std::chrono::duration<double>(took).count()));
}

// Delays sweep across the length of a call, whatever that is on this machine.
Mishap Caller::DrawMishap() {
  const uint64_t draw = random_() % 100;
  const Mishap::Kind kind = draw < 4    ? kCancellation
                            : draw < 8  ? kDeadline
                            : draw < 10 ? kStalledReader
                            : draw < 11 ? kStalledWriter
                                        : kNone;
  const bool is_stall = kind == kStalledReader || kind == kStalledWriter;
  if (random_() % 32 == 0 && is_stall) return {kind, kIdleTimeout + std::chrono::seconds(1)};
  const Clock::duration delay = usual_latency_ * static_cast<int>(random_() % 150) / 100;
  return {kind, std::chrono::duration_cast<std::chrono::microseconds>(delay)};
}

// By the time that has passed, and not by the time that should have, so a busy machine is no fault.
bool Caller::IsExcused(const absl::Status& status, const Mishap& mishap,
                       Clock::duration took) const {
  const bool may_have_expired = mishap.kind == kDeadline || took >= kIdleTimeout;
  if (took >= kPatience) return false;
  switch (status.code()) {
    case absl::StatusCode::kResourceExhausted:
      return NamesATightLimit(status);
    case absl::StatusCode::kDeadlineExceeded:
      return may_have_expired;
    case absl::StatusCode::kCancelled:
      return may_have_expired || mishap.kind == kCancellation;
    case absl::StatusCode::kUnavailable:
      return absl::EndsWith(status.message(), "an injected fault");
    case absl::StatusCode::kNotFound:
      return Clock::now() - scenario_start_ >= kTimeToLive;
    default:
      return false;
  }
}

}  // namespace mxq::soak
