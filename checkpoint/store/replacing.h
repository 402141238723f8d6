// What an output may replace.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/inputs.h"

namespace mxq::checkpoint {

struct Output {
  Path path;
  // Replace a file, or a folder that mxq wrote. An input is not replaced even so.
  bool force = false;
  const char* force_option = "--force";  // For errors.
};

// Whether there is a file at the output's path. It is an error unless that is empty, as from
// mktemp, or may be replaced.
absl::StatusOr<bool> FindReplacedFile(const Output& output, const Inputs& inputs);

// The entries of the output's folder, which must exist. It is an error unless all may be replaced.
absl::StatusOr<std::vector<Path>> FindReplacedEntries(const Output& output, const Inputs& inputs);

// A restored folder must hold just what the original did, and so cannot have a listing to show that
// mxq wrote it. It gets this as its Storage's mark instead, which holds until one of its files
// changes, and stays the same when the files move. Where marks are not kept, it is never replaced.
absl::StatusOr<std::string> MarkFor(const Path& folder);

}  // namespace mxq::checkpoint
