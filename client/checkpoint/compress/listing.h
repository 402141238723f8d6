// The checksums of a compressed folder's files, by which a lost or damaged one is noticed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/task.h"
#include "mxq/client/checkpoint/tree.h"

namespace mxq::checkpoint {

inline constexpr char kListingName[] = "mxq-compressed.json";

// By path within the folder. A compressed file's is that of its manifest.
using Listing = std::map<Path, std::string>;

// An error for a name that JSON cannot hold.
absl::StatusOr<std::string> EncodeListing(const Listing& listing);

// Reads the listings of the tree and of any compressed folders in it, and removes them from the
// tree's files. Each listed file must be there, as must the shards of an index that is not listed.
// A file that was added to a compressed folder adds a warning.
absl::StatusOr<Listing> TakeListing(Tree& tree, std::vector<std::string>& warnings);

// For a compressed file in a folder that has lost its listing, or never had one.
void WarnIfUnlisted(const Listing& listing, const Path& name, std::vector<std::string>& warnings);

// OK if `name` has that checksum, or is not listed.
absl::Status CheckListed(const Listing& listing, const Tree& tree, const Path& name,
                         const std::string& checksum);

// Reads a whole file, copies it to `to` if that is given, and gives `done` its checksum.
absl::StatusOr<Task> ChecksumTask(const Path& from, const std::optional<Path>& to,
                                  const std::function<absl::Status(const std::string&)>& done);

}  // namespace mxq::checkpoint
