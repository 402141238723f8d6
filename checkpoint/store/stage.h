// Hidden folders for work in progress.
#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/paths.h"

namespace mxq::checkpoint {

// A folder that only its user can enter. It goes with all in it when this object does, or when
// AbandonStagedOutputs is called.
class Stage {
 public:
  static absl::StatusOr<std::unique_ptr<Stage>> Open(const Path& parent);

  // For an output that will be `parent / name`, or with no name, will fill `parent`. This also
  // frees the space of the stages that were for the same output, and whose processes were killed.
  static absl::StatusOr<std::unique_ptr<Stage>> OpenFor(const Path& parent, const Path& name);

  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  const Path& path() const { return path_; }

 private:
  explicit Stage(Path path) : path_(std::move(path)) {}
  static absl::StatusOr<std::unique_ptr<Stage>> Create(const Path& prefix);
  void RemoveAbandoned(const Path& prefix) const;

  const Path path_;
  Storage::Lock lock_;  // Shows others that the stage is in use.
};

// While this is held, a signal waits, and so cannot stop an output halfway into its place.
std::unique_lock<std::recursive_mutex> HoldOffSignals();

// For a process that is about to die: removes all staged output, and blocks for good any other
// thread that would stage or publish more. Call it from a thread, not from a signal handler.
void AbandonStagedOutputs();

}  // namespace mxq::checkpoint
