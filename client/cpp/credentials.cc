#include "mxq/client/cpp/credentials.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "mxq/base/status.h"

namespace mxq {
namespace {

constexpr int kMaxConnections = 64;

absl::Status CheckServers(const RemoteOptions& options) {
  if (options.servers.empty() || std::ranges::count(options.servers, "") > 0) {
    return InvalidArgument("a server's address is missing; expected HOST:PORT");
  }
  for (const std::string& address : options.servers) {
    // gRPC would read only as far as a zero byte, and so call another address.
    if (absl::StrContains(address, '\0')) {
      return InvalidArgument("the address %s holds a zero byte", Quoted(address));
    }
    if (address.starts_with("http://") || address.starts_with("https://")) {
      return InvalidArgument("a server's address is a URL; expected HOST:PORT");
    }
  }
  if (options.connections < 1 || options.connections > kMaxConnections) {
    return InvalidArgument("%d connections were asked for; expected 1 to %d", options.connections,
                           kMaxConnections);
  }
  return absl::OkStatus();
}

absl::StatusOr<Credentials::Tls> ReadTls(const TlsOptions& files) {
  Credentials::Tls tls;
  if (!files.ca.empty()) {
    MXQ_ASSIGN_OR_RETURN(tls.roots, ReadCertificates(files.ca));
  }
  if (files.cert.empty() != files.key.empty()) {
    return InvalidArgument("a client's TLS certificate and its key must be given together");
  }
  if (!files.cert.empty()) {
    MXQ_ASSIGN_OR_RETURN(tls.identity, ReadIdentity(files.cert, files.key));
  }
  return tls;
}

}  // namespace

absl::StatusOr<Credentials> ReadCredentials(const RemoteOptions& options) {
  MXQ_RETURN_IF_ERROR(CheckServers(options));
  Credentials credentials;
  if (options.tls) {
    MXQ_ASSIGN_OR_RETURN(credentials.tls, ReadTls(*options.tls));
  }
  if (options.token || !options.token_file.empty()) {
    MXQ_ASSIGN_OR_RETURN(credentials.token,
                         options.token ? WithContext(ParseToken(*options.token), "the token")
                                       : ReadToken(options.token_file));
  }
  return credentials;
}

}  // namespace mxq
