#include "mxq/checkpoint/store/paths.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// Of what `path` leads to, if anything.
absl::StatusOr<std::optional<struct stat>> FactsOf(const Path& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) == 0) return facts;
  if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return std::nullopt;
  return FileStatus(LastError(), "look for", path);
}

}  // namespace

absl::StatusOr<std::filesystem::file_type> TypeOf(const Path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, error);
  if (!std::filesystem::status_known(status)) return FileStatus(error, "look for", path);
  return status.type();
}

absl::StatusOr<bool> Exists(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const std::filesystem::file_type type, TypeOf(path));
  return type != std::filesystem::file_type::not_found;
}

absl::StatusOr<bool> IsFolder(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const auto facts, FactsOf(path));
  return facts && S_ISDIR(facts->st_mode);
}

absl::StatusOr<std::optional<FileId>> IdOf(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const auto facts, FactsOf(path));
  if (!facts) return std::nullopt;
  return FileId(facts->st_dev, facts->st_ino);
}

// std::filesystem::equivalent would answer no if it could look at only one of them.
absl::StatusOr<bool> IsSameFile(const Path& one, const Path& other) {
  MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> a, IdOf(one));
  MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> b, IdOf(other));
  return a && a == b;
}

absl::StatusOr<int64_t> FileSize(const Path& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) == 0) return facts.st_size;
  return FileStatus(LastError(), "look for", path);
}

bool StaysInside(const std::string& name) {
  const Path path = name;
  return path.is_relative() && path.has_filename() && path.filename() != "." &&
         name.find('\0') == std::string::npos && std::count(path.begin(), path.end(), "..") == 0;
}

absl::StatusOr<std::vector<Path>> ListFolder(const Path& folder) {
  std::vector<Path> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  MXQ_RETURN_IF_ERROR(FileStatus(error, "open the folder", folder));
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
    if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) {
      return FileStatus(LastError(), "create", folder);
    }
  }
  return root / name;
}

absl::Status RemoveAll(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return FileStatus(error, "remove", path);
}

absl::Status FileStatus(std::error_code error, std::string_view action, const Path& path) {
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(),
                             absl::StrFormat("cannot %s %s", action, Quoted(path.native())));
}

std::error_code LastError() { return {errno, std::generic_category()}; }

}  // namespace mxq::checkpoint
