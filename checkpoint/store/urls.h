// Paths that are URLs. They mean something only in a program that gives them a Storage.
#pragma once

#include <string>

#include "mxq/checkpoint/store/storage.h"

namespace mxq::checkpoint {

// From now on `storage` holds the paths that start with "SCHEME://". It can look, list and read,
// and its new files are streams, which appear whole when they are synced, in place of any other.
void SetUrlStorage(Storage& storage);

// Null unless `path` is one of those.
Storage* UrlStorageOf(const Path& path);

// A URL cut after its bucket or host: "s3://bucket/" and "/a/b". A local path has no store.
struct Location {
  explicit Location(const Path& path);

  Path Join() const {
    return store.empty() ? within : Path(store + within.relative_path().native());
  }

  std::string store;
  Path within;
};

}  // namespace mxq::checkpoint
