// The marks by which the files that mxq writes are told from plain ones.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/safetensors.h"

namespace mxq::checkpoint {

inline constexpr char kManifestKey[] = "mxq";

// A compressed file starts and ends with this. As a header's length it is absurd, so safetensors
// refuses the file, and a transfer that changes line ends shows in it.
inline constexpr std::string_view kCompressedMagic = "\x89MXQ\r\n\x1A\n";
// What a compressed file's name gains in a folder, where loaders go by names.
inline constexpr char kCompressedExtension[] = ".mxq";

// Version 1 of the compressed file is a safetensors file with these keys.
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
