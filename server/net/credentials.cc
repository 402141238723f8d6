#include "mxq/server/net/credentials.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "mxq/base/secrets.h"
#include "mxq/base/status.h"
#include "mxq/server/telemetry/log.h"

namespace mxq::server {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;
using Metadata = std::span<const grpc_metadata>;

Digest DigestOf(std::string_view text) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

std::string_view TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

std::string_view ValueOf(Metadata metadata, std::string_view key) {
  for (const grpc_metadata& entry : metadata) {
    if (TextOf(entry.key) == key) return TextOf(entry.value);
  }
  return {};
}

class TokenCheck {
 public:
  TokenCheck(const std::string& token, Metrics& metrics)
      : digest_(DigestOf(token)), metrics_(metrics) {}

  // As gRPC's core calls it.
  static void Process(void* self, grpc_auth_context* /*peer*/, const grpc_metadata* entries,
                      size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
    const auto& check = *static_cast<const TokenCheck*>(self);
    const char* const refusal = check.Refusal({entries, count});
    if (refusal != nullptr) check.Record({entries, count}, refusal);
    done(call, nullptr, 0, nullptr, 0,
         refusal != nullptr ? GRPC_STATUS_UNAUTHENTICATED : GRPC_STATUS_OK, refusal);
  }

 private:
  // Digests are compared, so that the time taken tells nothing, not even the token's length.
  const char* Refusal(Metadata metadata) const {
    const std::string header(ValueOf(metadata, kAuthorizationKey));
    if (!absl::StartsWithIgnoreCase(header, kBearerPrefix)) {
      return "this server needs a token, as the header \"authorization: Bearer TOKEN\"";
    }
    const Digest offered = DigestOf(header.substr(std::string_view(kBearerPrefix).size()));
    const bool equal = CRYPTO_memcmp(offered.data(), digest_.data(), digest_.size()) == 0;
    return equal ? nullptr : "the token is wrong";
  }

  void Record(Metadata metadata, const char* refusal) const {
    const std::string_view path = ValueOf(metadata, ":path");
    for (size_t method = 0; method < kMethods.size(); ++method) {
      if (path.substr(path.rfind('/') + 1) != kMethods[method].name) continue;
      metrics_.AddUnauthenticatedRequest(static_cast<Method>(method));
    }
    Log(LogLevel::kInfo, "call refused", {{"path", std::string(path)}, {"error", refusal}});
  }

  const Digest digest_;
  Metrics& metrics_;
};

// gRPC's C++ credentials take a token check only with TLS; those of its core take one either way.
class Credentials final : public grpc::ServerCredentials {
 public:
  Credentials(grpc_server_credentials* core, std::optional<TokenCheck> check)
      : core_(core), check_(std::move(check)) {
    if (!check_) return;
    grpc_server_credentials_set_auth_metadata_processor(
        core_, {.process = TokenCheck::Process, .destroy = nullptr, .state = &*check_});
  }

  ~Credentials() override { grpc_server_credentials_release(core_); }

 private:
  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*unused*/) override {}

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), core_);
  }

  grpc_server_credentials* const core_;
  std::optional<TokenCheck> check_;
};

absl::StatusOr<grpc_server_credentials*> NewTlsCredentials(const Security& security) {
  MXQ_ASSIGN_OR_RETURN(const Identity identity, ReadIdentity(security.tls_cert, security.tls_key));
  grpc_ssl_pem_key_cert_pair pair = {identity.key.c_str(), identity.certificates.c_str()};
  if (security.tls_client_ca.empty()) {
    return grpc_ssl_server_credentials_create_ex(nullptr, &pair, 1,
                                                 GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE, nullptr);
  }
  MXQ_ASSIGN_OR_RETURN(const std::string roots, ReadCertificates(security.tls_client_ca));
  return grpc_ssl_server_credentials_create_ex(
      roots.c_str(), &pair, 1, GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, nullptr);
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> NewCredentials(const Security& security,
                                                                        Metrics& metrics) {
  std::optional<TokenCheck> check;
  if (!security.token_file.empty()) {
    MXQ_ASSIGN_OR_RETURN(const std::string token, ReadToken(security.token_file));
    check.emplace(token, metrics);
  }
  const bool tls = !(security.tls_cert + security.tls_key + security.tls_client_ca).empty();
  MXQ_ASSIGN_OR_RETURN(
      grpc_server_credentials* const core,
      tls ? NewTlsCredentials(security) : grpc_insecure_server_credentials_create());
  return std::make_shared<Credentials>(core, std::move(check));
}

}  // namespace mxq::server
