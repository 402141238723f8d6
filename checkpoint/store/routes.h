// How one file names another, so that the name holds when both move.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/storage.h"

namespace mxq::checkpoint {

inline absl::StatusOr<Path> Resolve(const Path& path) { return StorageOf(path).Resolve(path); }

// Whether `path` is `folder` or is in it, by their names alone.
bool IsWithin(const Path& path, const Path& folder);

// The relative path to `target` from the folder of `file`, which need not exist yet. Between two
// buckets or hosts there is none, and it is the target's name.
absl::StatusOr<Path> RouteFrom(const Path& file, const Path& target);

// Where such a route may lead, the likeliest first. None is in another bucket or on another host.
absl::StatusOr<std::vector<Path>> FollowRoute(const Path& file, const Path& route);

}  // namespace mxq::checkpoint
