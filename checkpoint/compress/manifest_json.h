// What the readers of every version of the manifest share. Include it from .cc files only.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/base/json.h"
#include "mxq/checkpoint/compress/manifest.h"

namespace mxq::checkpoint {

absl::Status Damaged(const char* what);

// Reads the members "version" and "chunk_bytes".
absl::StatusOr<Json> ParseManifest(const std::string& text, int newest,
                                   CompressedManifest& manifest);

// Reads the encodings and the checksums of a tensor's entry. It leaves the chunks with no runs.
absl::Status DecodeChunks(const Json& json, int64_t chunk_bytes, CompressedTensor& tensor);

// The member `key`, which must be a list of `count` strings.
absl::StatusOr<std::vector<std::string>> StringsMember(const Json& json, const char* key,
                                                       size_t count);

// Places the chunks, whose sizes are in `key`, one after the other from `end`, which it moves on.
absl::Status PlaceChunks(const Json& json, const char* key, int64_t& end, CompressedTensor& tensor);

}  // namespace mxq::checkpoint
