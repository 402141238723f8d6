// Divides a model's shards among processes that need not talk to each other.
#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

struct ModelPart {
  // "I/N", where 0 <= I < N.
  static absl::StatusOr<ModelPart> Parse(const std::string& text);
  std::string Text() const;

  // Each shard goes to one part: the largest first, to the part that has the fewest input bytes.
  // Parts from the number of shards on get none.
  std::set<Path> Choose(const std::map<Path, FilePlan>& shards) const;

  int index = 0;
  int count = 1;
};

}  // namespace mxq::checkpoint
