// Output that appears whole or not at all.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/file.h"

namespace mxq::checkpoint {

// Writes to `staged`, a hidden path on the destination's file system. Whatever it leaves there is
// moved into place if it succeeds, and removed if it fails.
using Producer = std::function<absl::Status(const Path& staged)>;

// `produce` creates the file. It replaces a regular file, unless that is one of `sources` under any
// name.
absl::Status PublishFile(const Path& destination, std::span<const Path> sources,
                         const Producer& produce);

// `produce` fills the folder. The destination must be absent or empty. An empty one may be a mount
// point, so it is kept and filled, and the entry named `keystone` arrives last.
absl::Status PublishFolder(const Path& destination, const Path& keystone, const Producer& produce);

// A hidden folder for work in progress, which goes with all in it when this object does, or when
// AbandonStagedOutputs is called.
class Stage {
 public:
  static absl::StatusOr<std::unique_ptr<Stage>> Open(const Path& parent);

  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  const Path& path() const { return path_; }

 private:
  explicit Stage(Path path) : path_(std::move(path)) {}

  const Path path_;
};

// Renames, replacing any file `to`, and syncs the new name. If that fails, the move is taken back.
absl::Status Move(const Path& from, const Path& to);

// Makes the names in `folder` outlast a power cut, where the file system can.
absl::Status SyncFolder(const Path& folder);

// An error that names what `folder` holds, if anything.
absl::Status CheckEmpty(const Path& folder);

// For a process that is about to die: removes all staged output, and blocks for good any other
// thread that would stage or publish more. Call it from a thread, not from a signal handler.
void AbandonStagedOutputs();

}  // namespace mxq::checkpoint
