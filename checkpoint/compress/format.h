// A compressed file's bytes around its chunks. docs/compression.md defines them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/manifest.h"
#include "mxq/checkpoint/safetensors/file_kind.h"

namespace mxq::checkpoint {

// A file is its lead, the chunks of its tensors in order, and its trailer. The trailer sets the
// manifest's checksum, and is an error if no reader would take so large a manifest.
std::string EncodeLead(const CompressedManifest& manifest);
absl::StatusOr<std::string> EncodeTrailer(CompressedManifest& manifest);

// The most that it adds to a manifest when one more chunk of `tensor` takes its base.
int64_t CostOfBase(const CompressedManifest& manifest, const CompressedTensor& tensor);

absl::StatusOr<bool> StartsAsCompressed(const File& file);

// Checks the manifest and the header against their checksums, and that every byte has a place.
absl::StatusOr<CompressedManifest> ReadManifest(const File& file);

// Of a file of version 1, which is a safetensors file.
absl::StatusOr<CompressedManifest> ReadManifest(Safetensors file);

}  // namespace mxq::checkpoint
