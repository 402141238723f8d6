// Reading the files that hold tokens, certificates and keys. No error shows what is in one.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace mxq {

inline constexpr char kAuthorizationKey[] = "authorization";
inline constexpr char kBearerPrefix[] = "Bearer ";

// `text` without the white space around it, if that is one word that a header can hold.
absl::StatusOr<std::string> ParseToken(std::string text);

// The one word in the file, whatever white space or byte-order mark is around it.
absl::StatusOr<std::string> ReadToken(const std::string& path);

// PEM text with at least one certificate.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);

// Both in PEM.
struct Identity {
  std::string certificates;
  std::string key;
};

// An error unless the key is unencrypted, and that of the first certificate.
absl::StatusOr<Identity> ReadIdentity(const std::string& certificates_path,
                                      const std::string& key_path);

}  // namespace mxq
