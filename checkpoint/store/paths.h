// Looks at what a path names, and lists and makes folders. Every error names the path.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/storage.h"

namespace mxq::checkpoint {

// What mxq keeps beside or in an output until that is whole.
inline constexpr char kStagePrefix[] = ".mxq-partial-";
inline constexpr char kStagedName[] = "output";  // Within a stage.
inline constexpr char kJournalName[] = ".mxq-resume";
inline constexpr char kSuccessorName[] = ".mxq-next";

absl::StatusOr<EntryType> TypeOf(const Path& path);  // Of a link itself.
absl::StatusOr<bool> Exists(const Path& path);       // Anything of this name, even a broken link.

// These follow links.
absl::StatusOr<bool> IsFolder(const Path& path);
absl::StatusOr<std::optional<FileId>> IdOf(const Path& path);
absl::StatusOr<bool> IsSameFile(const Path& one, const Path& other);
absl::StatusOr<Entry> EntryAt(const Path& path);  // Absence is an error.
absl::StatusOr<int64_t> FileSize(const Path& path);

// Whether `name` is a relative path to a file, and cannot leave the folder that it is taken in.
bool StaysInside(const std::string& name);

// The names in a folder, sorted.
absl::StatusOr<std::vector<Path>> ListFolder(const Path& folder);

// Whether this is the name of mxq's own work in progress, which is no part of any folder.
bool IsLeftover(const Path& name);

// ListFolder, less those, and the lost+found that a fresh volume has.
absl::StatusOr<std::vector<Path>> ListContents(const Path& folder);

// Whether this is the file in which macOS keeps another's attributes, under that one's extension.
inline bool IsAppleDouble(const Path& name) { return name.filename().native().starts_with("._"); }

inline Path FolderOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

// Creates the folders between `root`, which must exist, and `root / name`. Gives the latter.
absl::StatusOr<Path> PrepareEntry(const Path& root, const Path& name);

// With those that lead to it. False if it was there.
absl::StatusOr<bool> CreateFolders(const Path& folder);

inline absl::Status SyncFolder(const Path& folder) { return StorageOf(folder).SyncFolder(folder); }

inline absl::Status RemoveAlone(const Path& path) {
  return StorageOf(path).Remove(path, Storage::Depth::kAlone);
}
inline absl::Status RemoveAll(const Path& path) {
  return StorageOf(path).Remove(path, Storage::Depth::kWithContents);
}

}  // namespace mxq::checkpoint
