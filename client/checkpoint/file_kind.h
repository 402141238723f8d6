// The metadata by which the files that mxq writes are told from plain ones.
#pragma once

#include "absl/status/status.h"
#include "mxq/client/checkpoint/safetensors.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {

inline constexpr char kManifestKey[] = "mxq";
inline constexpr char kCompressedKey[] = "mxq.compressed";
inline constexpr char kCompressedChecksumKey[] = "mxq.compressed.checksum";

inline bool IsQuantized(const Safetensors& file) { return file.metadata.contains(kManifestKey); }

inline bool IsCompressed(const Safetensors& file) {
  return file.metadata.contains(kCompressedKey) || file.metadata.contains(kCompressedChecksumKey);
}

// An error that says what to do with a compressed file, for the commands that cannot take one.
inline absl::Status CheckNotCompressed(const Safetensors& file) {
  if (!IsCompressed(file)) return absl::OkStatus();
  return InvalidArgument("%s is already compressed; `mxq decompress` restores it",
                         Quoted(file.file->path().native()));
}

}  // namespace mxq::checkpoint
