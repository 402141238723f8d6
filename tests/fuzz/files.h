// Puts inputs where the product reads them, and carries out what it then plans.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "mxq/checkpoint/tasks/task.h"

namespace mxq::fuzz {

// Larger tensors would slow the search, and take it nowhere new.
inline constexpr int64_t kMaxDataBytes = 1 << 17;

// This process's own folder in $TMPDIR, emptied.
const checkpoint::Path& EmptyFolder();

// Unlike the product's writers, this does not wait for the disk.
checkpoint::Path Put(const checkpoint::Path& path, std::string_view bytes);

// A safetensors file's start.
std::string WithLength(std::string_view header);

// Each is a line such as "fc.weight BF16 2 32".
std::vector<checkpoint::TensorHeader> TensorsOf(std::string_view lines);

// A safetensors file of zeros. False if the tensors make no file, or too large a one.
bool PutTensors(const checkpoint::Path& path, const std::vector<checkpoint::TensorHeader>& headers,
                const checkpoint::Metadata& metadata);

// Runs every step, on an engine that moves all bytes and computes none. The report must be plain
// text, and `output` a valid file. A plan for too large a file is only reported.
absl::Status CarryOut(checkpoint::FilePlan& plan, const checkpoint::Path& output);

}  // namespace mxq::fuzz
