// What a command reads. None of it may change meanwhile, or be replaced by the output.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/store/tree.h"

namespace mxq::checkpoint {

class Inputs {
 public:
  // As it was when it was opened.
  void Add(const File& file);
  void Add(const Inputs& others);

  // As they are now, so add them before they are read. A tree may not gain a file either.
  absl::Status Add(const Path& file);
  absl::Status Add(const Tree& tree);

  // An error if a file has been written to or replaced. What was made of it would mix old and new.
  absl::Status CheckUnchanged() const;

  // An error if one of `outputs` is an input, under any name.
  absl::Status CheckNoneIs(const std::vector<Path>& outputs) const;

  const std::map<Path, std::string>& stamps() const { return stamps_; }

 private:
  std::map<Path, std::string> stamps_;
  std::vector<Tree> trees_;
};

}  // namespace mxq::checkpoint
