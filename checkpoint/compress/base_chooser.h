// Finds what each tensor of a new file can be a difference from.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/bases.h"
#include "mxq/checkpoint/tasks/report.h"

namespace mxq::checkpoint {

class BaseChooser {
 public:
  // `place` is a file or a folder, compressed or not.
  explicit BaseChooser(Path place) : place_(std::move(place)) {}

  // Gives bases to the tensors of a file that will be at `destination`. It looks first in the
  // base's file called `name`, and then, since shards may be cut anew, in its other files.
  absl::Status Choose(const Path& name, const Path& destination, CompressedManifest& manifest);

  const Inputs& inputs() const { return bases_.inputs(); }

  // Once all files have been chosen for: names the base, or warns that it is of no use.
  void Tell(Report& report) const;

 private:
  struct Member {
    Path name;  // As a manifest gives it.
    std::shared_ptr<const BaseFile> file;
  };

  absl::StatusOr<Member> Open(const Path& name, bool is_opaque);
  absl::StatusOr<Member> OnlyHolderOf(const std::string& tensor);
  absl::Status IndexTensors();
  void Offer(const Member& member, CompressedTensor& tensor);

  Path place_;
  Bases bases_;
  // By tensor. A name that several files have is some rank's share, and has no file here.
  std::optional<std::map<std::string, Path>> holders_;
  std::map<Path, Member> members_;  // Those that have been opened, by the name that was asked for.
  bool gave_any_ = false;
  bool met_a_full_chain_ = false;
};

}  // namespace mxq::checkpoint
