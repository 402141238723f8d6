#include "mxq/client/cpp/server_error.h"

#include "absl/strings/cord.h"
#include "mxq/base/status.h"

namespace mxq {
namespace {

constexpr char kAddressMark[] = "mxq/server-address";
constexpr char kMessageMark[] = "mxq/server-message";

}  // namespace

absl::Status FromServer(const std::string& address, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status named = WithContext(status, "server " + Quoted(address));
  named.SetPayload(kAddressMark, absl::Cord(address));
  named.SetPayload(kMessageMark, absl::Cord(status.message()));
  return named;
}

std::optional<ServerError> ServerErrorOf(const absl::Status& status) {
  const auto address = status.GetPayload(kAddressMark);
  const auto message = status.GetPayload(kMessageMark);
  if (!address || !message) return std::nullopt;
  return ServerError{std::string(*address), std::string(*message)};
}

}  // namespace mxq
