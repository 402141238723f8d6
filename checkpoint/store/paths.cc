#include "mxq/checkpoint/store/paths.h"

#include <algorithm>
#include <cerrno>
#include <optional>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

constexpr mode_t kOpenToAll = 0777;  // Less the umask.

absl::StatusOr<Entry> Follow(const Path& path) {
  return StorageOf(path).Look(path, Storage::Links::kFollow);
}

}  // namespace

absl::StatusOr<EntryType> TypeOf(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, StorageOf(path).Look(path, Storage::Links::kStop));
  return entry.type;
}

absl::StatusOr<bool> Exists(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const EntryType type, TypeOf(path));
  return type != EntryType::kAbsent;
}

absl::StatusOr<bool> IsFolder(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, Follow(path));
  return entry.type == EntryType::kFolder;
}

absl::StatusOr<std::optional<FileId>> IdOf(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, Follow(path));
  return entry.type == EntryType::kAbsent ? std::nullopt : std::optional(entry.id);
}

absl::StatusOr<bool> IsSameFile(const Path& one, const Path& other) {
  MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> a, IdOf(one));
  MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> b, IdOf(other));
  return a && a == b;
}

absl::StatusOr<Entry> EntryAt(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, Follow(path));
  if (entry.type != EntryType::kAbsent) return entry;
  return ErrnoStatus(ENOENT, "cannot look for " + Quoted(path.native()));
}

absl::StatusOr<int64_t> FileSize(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, EntryAt(path));
  return entry.size;
}

bool StaysInside(const std::string& name) {
  const Path path = name;
  return path.is_relative() && path.has_filename() && path.filename() != "." &&
         name.find('\0') == std::string::npos && std::count(path.begin(), path.end(), "..") == 0;
}

absl::StatusOr<std::vector<Path>> ListFolder(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> names, StorageOf(folder).List(folder));
  std::ranges::sort(names);
  return names;
}

bool IsLeftover(const Path& name) {
  return name.native().starts_with(kStagePrefix) || name == kJournalName || name == kSuccessorName;
}

absl::StatusOr<std::vector<Path>> ListContents(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> names, ListFolder(folder));
  std::erase_if(names, [](const Path& name) { return IsLeftover(name) || name == "lost+found"; });
  return names;
}

absl::StatusOr<Path> PrepareEntry(const Path& root, const Path& name) {
  Path folder = root;
  for (const Path& component : name.parent_path()) {
    folder /= component;
    // If that is a file, the first use of the entry says so.
    MXQ_RETURN_IF_ERROR(StorageOf(root).CreateFolder(folder, kOpenToAll).status());
  }
  return root / name;
}

absl::StatusOr<bool> CreateFolders(const Path& folder) {
  if (!folder.has_relative_path()) return false;
  MXQ_ASSIGN_OR_RETURN(const bool exists, Exists(folder));
  if (exists) return false;
  MXQ_ASSIGN_OR_RETURN(const bool made_parent, CreateFolders(folder.parent_path()));
  MXQ_ASSIGN_OR_RETURN(const bool made, StorageOf(folder).CreateFolder(folder, kOpenToAll));
  return made || made_parent;  // The parent of "a/" is "a".
}

}  // namespace mxq::checkpoint
