// Writes a conversion's shards, and checks those of an earlier run.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/tasks/checksum_task.h"

namespace mxq::checkpoint {

// Writes the shard `name` to `staged`, and gives `done` its checksum.
FileJob ShardJob(Conversion& conversion, const Path& name, const Path& staged, Client& client,
                 ChecksumTaker done);

// Of a file that has just been written, and so counts towards no progress.
absl::StatusOr<std::string> ChecksumOfFile(const Path& path, Client& client);

// Reads the files of `listing`, and gives the shards that are lost or damaged. Any other file that
// does not match is an error, since it may be the user's work.
absl::StatusOr<std::vector<Path>> FindDamagedShards(const Conversion& conversion,
                                                    const Path& folder, const Listing& listing,
                                                    Client& client, Progress& progress);

void WarnOfRemade(const std::vector<Path>& damaged, Report& report);

}  // namespace mxq::checkpoint
