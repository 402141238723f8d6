#include "mxq/base/secrets.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "mxq/base/status.h"

namespace mxq {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;
constexpr size_t kMaxTokenBytes = 4096;  // gRPC takes 8 KiB of metadata.

struct Free {
  void operator()(std::FILE* file) const { std::fclose(file); }
  void operator()(BIO* input) const { BIO_free(input); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
};

template <typename T>
using Owned = std::unique_ptr<T, Free>;

absl::Status Unusable(const std::string& path, std::string_view problem) {
  return absl::FailedPreconditionError(absl::StrFormat("%s %s", Quoted(path), problem));
}

// Reads pipes too, so that a secret need never be on a disk.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  const Owned<std::FILE> file(std::fopen(path.c_str(), "rbe"));
  std::string text(kMaxFileBytes + 1, '\0');
  if (file != nullptr) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (file == nullptr || std::ferror(file.get()) != 0) {
    const int error = errno;
    return ErrnoStatus(error, "cannot read " + Quoted(path));
  }
  if (text.size() > kMaxFileBytes) return Unusable(path, "is over the limit of 1 MiB");
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// The first PEM block that `read` takes, or null. It never asks for a password.
template <typename T>
Owned<T> ParsePem(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*)) {
  const Owned<BIO> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  Owned<T> parsed(read(input.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr));
  ERR_clear_error();
  return parsed;
}

Owned<X509> FirstCertificate(const std::string& pem) { return ParsePem(pem, PEM_read_bio_X509); }

}  // namespace

absl::StatusOr<std::string> ParseToken(std::string text) {
  absl::StripAsciiWhitespace(&text);
  const bool fits = !text.empty() && text.size() <= kMaxTokenBytes;
  if (fits && std::ranges::all_of(text, absl::ascii_isgraph)) return text;
  return InvalidArgument("expected one word of 1 to %d ASCII characters", kMaxTokenBytes);
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  MXQ_ASSIGN_OR_RETURN(std::string text, ReadSmallFile(path));
  absl::StatusOr<std::string> token = ParseToken(std::move(text));
  if (token.ok()) return token;
  return Unusable(path, absl::StrFormat("holds no token; %s", token.status().message()));
}

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  MXQ_ASSIGN_OR_RETURN(std::string pem, ReadSmallFile(path));
  if (FirstCertificate(pem) == nullptr) return Unusable(path, "holds no PEM certificate");
  return pem;
}

absl::StatusOr<Identity> ReadIdentity(const std::string& certificates_path,
                                      const std::string& key_path) {
  Identity identity;
  MXQ_ASSIGN_OR_RETURN(identity.certificates, ReadCertificates(certificates_path));
  MXQ_ASSIGN_OR_RETURN(identity.key, ReadSmallFile(key_path));
  const auto key = ParsePem(identity.key, PEM_read_bio_PrivateKey);
  if (key == nullptr) return Unusable(key_path, "holds no unencrypted PEM private key");
  if (X509_check_private_key(FirstCertificate(identity.certificates).get(), key.get()) != 1) {
    ERR_clear_error();
    return Unusable(key_path, "is not the key of its certificate");
  }
  return identity;
}

}  // namespace mxq
