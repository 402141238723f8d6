// Tasks that read a whole file for its checksum, and may copy it on the way.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/listing.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

// Reads all of a file, copies it to `copy` if that is given, and gives `done` its checksum.
using ChecksumTaker = std::function<absl::Status(const std::string& checksum)>;
absl::StatusOr<Task> ChecksumTask(const Path& file, Covering covering,
                                  const std::optional<Path>& copy, ChecksumTaker done = nullptr);

// The same, with CheckMatches to take the checksum.
absl::StatusOr<Task> VerifyingTask(const Path& file, const ListedFile& listed, const Path& listing,
                                   const std::optional<Path>& copy = std::nullopt);

// A taker that keeps the checksum in `target`.
ChecksumTaker KeepIn(std::string& target);

}  // namespace mxq::checkpoint
