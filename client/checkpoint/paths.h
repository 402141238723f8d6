// Looks at what a path names, and lists and makes folders. Every error names the path.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"

namespace mxq::checkpoint {

using Path = std::filesystem::path;

// These take only "no such file" for absence. Any other failure to look is an error, or a guard
// against overwriting would open when a disk falters.
absl::StatusOr<std::filesystem::file_type> TypeOf(const Path& path);  // Of a link itself.
absl::StatusOr<bool> Exists(const Path& path);    // Anything of this name, even a broken link.
absl::StatusOr<bool> IsFolder(const Path& path);  // Or a link to one.
absl::StatusOr<bool> IsSameFile(const Path& one, const Path& other);

// Whether `name` is a relative path to a file, and cannot leave the folder that it is taken in.
bool StaysInside(const std::string& name);

// The names in a folder, sorted.
absl::StatusOr<std::vector<Path>> ListFolder(const Path& folder);

// Creates the folders between `root`, which must exist, and `root / name`. Gives the latter.
absl::StatusOr<Path> PrepareEntry(const Path& root, const Path& name);

// "cannot <action> "<path>": <error>", or OK if there is no error.
absl::Status FileStatus(std::error_code error, std::string_view action, const Path& path);

// The error of the last system call.
std::error_code LastError();

}  // namespace mxq::checkpoint
