// The seam between checkpoints and where they lie. Nothing above it makes a system call on a file.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace mxq::checkpoint {

class File;

using Path = std::filesystem::path;
using SharedFile = std::shared_ptr<const File>;
using FileId = std::pair<dev_t, ino_t>;

enum class EntryType : uint8_t { kAbsent, kFile, kFolder, kLink, kOther };

struct Entry {
  EntryType type = EntryType::kAbsent;
  FileId id;
  int64_t size = 0;
  mode_t mode = 0;
  gid_t group = 0;
  timespec modified = {};
  timespec changed = {};  // Unlike the other time, no tool can set it.
};

// What a process wants to itself in a folder.
struct Claim {
  std::optional<std::set<Path>> names;  // If this is not set, the whole folder.
  // If this is set, a claim that overlaps another's waits, and calls it every so often; an error
  // ends the wait. If not, the claim is refused.
  std::function<absl::Status()> on_wait;
};

// Every error names the path. Threads may share a Storage.
class Storage {
 public:
  enum class Links : uint8_t { kFollow, kStop };
  enum class Target : uint8_t { kMustBeNew, kReplace };
  enum class Depth : uint8_t { kAlone, kWithContents };

  // Held until its last copy goes or its process dies. A file system without locks grants every
  // one.
  using Lock = std::shared_ptr<const void>;

  virtual ~Storage() = default;

  // For reading. Follows links, and refuses all but regular files.
  virtual absl::StatusOr<SharedFile> Open(const Path& path) = 0;

  // For writing. Never replaces a file, and reserves the space now so that a full disk fails early.
  virtual absl::StatusOr<SharedFile> Create(const Path& path, int64_t size) = 0;

  // Only "no such file" is absence. Any other failure to look is an error, or a guard against
  // overwriting would open when a disk falters.
  virtual absl::StatusOr<Entry> Look(const Path& path, Links links) = 0;

  // The absolute path with no link in it, as far as it exists.
  virtual absl::StatusOr<Path> Resolve(const Path& path) = 0;

  // The names in a folder, in any order.
  virtual absl::StatusOr<std::vector<Path>> List(const Path& folder) = 0;

  // Makes Look see what another machine has just put in `folder`, which an NFS client may not.
  virtual void Refresh(const Path& folder) = 0;

  // False if the name is taken.
  virtual absl::StatusOr<bool> CreateFolder(const Path& path, mode_t mode) = 0;

  // Makes the names in `folder` outlast a power cut, where the file system can.
  virtual absl::Status SyncFolder(const Path& folder) = 0;

  // In one step. AlreadyExists if `to` must be new and is not, however lately it came.
  virtual absl::Status Rename(const Path& from, const Path& to, Target target) = 0;

  // Gives a file a second name, if the file system can.
  virtual bool Link(const Path& file, const Path& name) = 0;

  // Absence is no error. FailedPrecondition if a folder stays because another process uses it.
  // Unless it fails, it works even when memory has run out.
  virtual absl::Status Remove(const Path& path, Depth depth) = 0;

  // For this process's own files. A file system without permissions is no error.
  virtual absl::Status SetMode(const Path& path, mode_t mode) = 0;
  virtual bool SetGroup(const Path& path, gid_t group) = 0;

  // A short text that stays with a folder and is no file in it. Some file systems keep none.
  virtual void SetMark(const Path& folder, const std::string& mark) = 0;
  virtual std::string MarkOf(const Path& folder) = 0;

  // Unavailable if another process has it.
  virtual absl::StatusOr<Lock> LockFolder(const Path& folder) = 0;

  // Holds across machines. It creates `lock_file` if need be, and is null if the claim is refused.
  virtual absl::StatusOr<Lock> LockNames(const Path& lock_file, const Claim& claim) = 0;
};

// This machine's file systems.
Storage& LocalStorage();

// The one that holds `path`. Tests link their own definition, to put faults in between.
Storage& StorageOf(const Path& path);

}  // namespace mxq::checkpoint
