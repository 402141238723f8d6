// What a quantized file says of itself in its metadata. docs/command-line.md defines the format.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/spec.h"

namespace mxq::checkpoint {

// Raise this when a reader of the last version would misread a file. A file gets the oldest version
// that says it all: transposed data needs 2, and another format than MXFP8 needs 3.
inline constexpr int kManifestVersion = 3;

// How each quantized tensor was made, by its original name.
using Manifest = std::map<std::string, QuantizeSpec>;

std::string EncodeManifest(const Manifest& manifest);

// Gives what decoding needs: each spec's encoding and dtype, and any activation, forward or not.
// Plan::Create has yet to check them.
absl::StatusOr<Manifest> DecodeManifest(const std::string& text);

// "NAME.rowwise_data" and so on.
std::string NameOfPart(const std::string& tensor, Part part);

}  // namespace mxq::checkpoint
