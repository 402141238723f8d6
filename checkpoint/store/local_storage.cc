// Storage on Linux's system calls, for local and network file systems.

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <thread>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/store/storage.h"

namespace mxq::checkpoint {
namespace {

constexpr char kMarkAttribute[] = "user.mxq.restored";
constexpr std::chrono::milliseconds kTryLockEvery{50};

absl::Status Cannot(std::string_view action, const Path& path, int error = errno) {
  return ErrnoStatus(error, absl::StrFormat("cannot %s %s", action, Quoted(path.native())));
}

bool IsAnyOf(int error, std::initializer_list<int> errors) {
  return std::ranges::count(errors, error) > 0;
}

struct Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(Descriptor&& other) noexcept : number(std::exchange(other.number, -1)) {}
  ~Descriptor() {
    if (number >= 0) close(number);
  }

  static Descriptor OfFolder(const Path& folder) {
    return Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }

  int number;
};

// Closing alone would leave the locks to any child that has been forked meanwhile.
struct LockedDescriptor {
  ~LockedDescriptor() {
    if (getpid() != owner) return;
    struct flock everything = {.l_type = F_UNLCK, .l_whence = SEEK_SET};
    fcntl(descriptor.number, F_OFD_SETLK, &everything);
    flock(descriptor.number, LOCK_UN);
  }

  Descriptor descriptor;
  pid_t owner = getpid();
};

Entry EntryOf(const struct stat& facts) {
  return {.type = S_ISREG(facts.st_mode)   ? EntryType::kFile
                  : S_ISDIR(facts.st_mode) ? EntryType::kFolder
                  : S_ISLNK(facts.st_mode) ? EntryType::kLink
                                           : EntryType::kOther,
          .id = {facts.st_dev, facts.st_ino},
          .size = facts.st_size,
          .mode = facts.st_mode & ALLPERMS,
          .group = facts.st_gid,
          .modified = facts.st_mtim,
          .changed = facts.st_ctim};
}

class LocalFile final : public File {
 public:
  LocalFile(const Path& path, const Entry& entry, Descriptor descriptor)
      : File(path, entry), descriptor_(std::move(descriptor)) {}

  absl::Status Read(int64_t offset, std::span<std::byte> into) const override {
    while (!into.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(pread(descriptor_.number, into.data(), into.size(), offset));
      if (count < 0) return Cannot("read", path());
      if (count == 0)
        return absl::DataLossError(Quoted(path().native()) + " became shorter while it was read");
      offset += count;
      into = into.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const override {
    const int64_t first = offset;
    while (!bytes.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(pwrite(descriptor_.number, bytes.data(), bytes.size(), offset));
      if (count < 0) return Cannot("write", path());
      offset += count;
      bytes = bytes.subspan(count);
    }
    StartWriteback(first, offset);
    return absl::OkStatus();
  }

  absl::Status Sync() const override {
    return fdatasync(descriptor_.number) == 0 ? absl::OkStatus() : Cannot("write", path());
  }

 private:
  // Or else the disk would idle until Sync. Writes of any size mostly follow one another, so the
  // one that reaches a window's end has filled it.
  void StartWriteback(int64_t begin, int64_t end) const {
    constexpr int64_t kWindow = 1 << 20;
    const int64_t from = begin / kWindow * kWindow;
    const int64_t to = end / kWindow * kWindow;
    if (to > from) sync_file_range(descriptor_.number, from, to - from, SYNC_FILE_RANGE_WRITE);
  }

  const Descriptor descriptor_;
};

// Where a file system cannot reserve space, the writes report a full disk instead. So they do in
// memory, where reserving takes nearly as long as writing, and holds up every writer meanwhile.
bool ReserveSpace(int descriptor, int64_t size) {
  struct statfs system = {};
  if (size > 0 && (fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC)) {
    if (TEMP_FAILURE_RETRY(fallocate(descriptor, 0, 0, size)) == 0) return true;
    if (errno != EOPNOTSUPP) return false;
  }
  return ftruncate(descriptor, size) == 0;
}

// These give errno, or 0.
int RenameUnlessTaken(const char* from, const char* to) {
  if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0) return 0;
  if (errno != EINVAL && errno != ENOSYS) return errno;
  // NFS lacks that flag, but a link replaces nothing either.
  if (link(from, to) == 0) return unlink(from) == 0 ? 0 : errno;
  // That leaves folders, which can replace only an empty one, and file systems with no links.
  if (access(to, F_OK) == 0) return EEXIST;
  return rename(from, to) == 0 ? 0 : errno;
}

// Another process may be removing the same.
int UnlessGone(int error) { return IsAnyOf(error, {ENOENT, ESTALE}) ? 0 : error; }

// Unlike std::filesystem::remove_all, it allocates nothing.
int RemoveTree(int parent, const char* name) {
  const Descriptor folder(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (folder.number < 0 && !IsAnyOf(errno, {ENOTDIR, ELOOP})) return UnlessGone(errno);
  if (folder.number < 0) return unlinkat(parent, name, 0) == 0 ? 0 : UnlessGone(errno);
  int error = 0;
  alignas(dirent64) std::array<char, 1024> entries;
  ssize_t size = 0;
  while ((size = getdents64(folder.number, entries.data(), entries.size())) > 0) {
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      at += entry->d_reclen;
      const std::string_view entry_name = entry->d_name;
      if (entry_name == "." || entry_name == "..") continue;
      if (const int failed = RemoveTree(folder.number, entry->d_name); failed != 0) error = failed;
    }
  }
  if (size < 0) error = UnlessGone(errno);
  return error != 0 || unlinkat(parent, name, AT_REMOVEDIR) == 0 ? error : UnlessGone(errno);
}

// Each name stands for one byte of the lock file, of which 28 bits suit any lock manager. Two names
// that share a byte only take turns. They are in order, so that no two claims wait for each other.
std::vector<struct flock> RangesOf(const Claim& claim) {
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (!claim.names) return {range};
  std::vector<struct flock> ranges;
  for (const Path& name : *claim.names) {
    range.l_start = std::stol(ChecksumOf(name.native()).substr(0, 7), nullptr, 16);
    range.l_len = 1;
    ranges.push_back(range);
  }
  return ranges;
}

class Local final : public Storage {
 public:
  absl::StatusOr<SharedFile> Open(const Path& path) override {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat facts = {};
    if (file.number < 0 || fstat(file.number, &facts) != 0) return Cannot("open", path);
    if (S_ISREG(facts.st_mode))
      return std::make_shared<LocalFile>(path, EntryOf(facts), std::move(file));
    return InvalidArgument("%s is a %s; expected a regular file", Quoted(path.native()),
                           S_ISDIR(facts.st_mode) ? "folder" : "pipe or device");
  }

  absl::StatusOr<SharedFile> Create(const Path& path, int64_t size) override {
    Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_CREAT | O_EXCL, 0666));
    if (file.number < 0) return Cannot("create", path);
    if (!ReserveSpace(file.number, size)) {
      const int error = errno;
      return Cannot(absl::StrFormat("reserve %d bytes for", size), path, error);
    }
    return std::make_shared<LocalFile>(path, Entry{.size = size}, std::move(file));
  }

  absl::StatusOr<Path> Resolve(const Path& path) override {
    std::error_code error;
    Path resolved = std::filesystem::weakly_canonical("." / path, error);
    if (error) return Cannot("look for", path, error.value());
    return resolved;
  }

  absl::StatusOr<Entry> Look(const Path& path, Links links) override {
    struct stat facts = {};
    if ((links == Links::kFollow ? stat : lstat)(path.c_str(), &facts) == 0) return EntryOf(facts);
    if (IsAnyOf(errno, {ENOENT, ENOTDIR, ELOOP})) return Entry();
    return Cannot("look for", path);
  }

  absl::StatusOr<std::vector<Path>> List(const Path& folder) override {
    std::vector<Path> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return Cannot("open the folder", folder, error.value());
    return names;
  }

  void Refresh(const Path& folder) override { Descriptor::OfFolder(folder); }

  absl::StatusOr<bool> CreateFolder(const Path& path, mode_t mode) override {
    if (mkdir(path.c_str(), mode) == 0) return true;
    if (errno == EEXIST) return false;
    const int error = errno;
    return Cannot("write in", FolderOf(path), error);
  }

  absl::Status SyncFolder(const Path& folder) override {
    const Descriptor opened = Descriptor::OfFolder(folder);
    if (opened.number >= 0 && fsync(opened.number) == 0) return absl::OkStatus();
    // A folder may be writable and not readable, and some file systems sync only files.
    if (IsAnyOf(errno, {EACCES, EPERM, EBADF, EINVAL, ENOSYS, ENOTSUP})) return absl::OkStatus();
    return Cannot("sync the folder", folder);
  }

  absl::Status Rename(const Path& from, const Path& to, Target target) override {
    if (target == Target::kReplace) {
      return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : Cannot("create", to);
    }
    const int error = RenameUnlessTaken(from.c_str(), to.c_str());
    if (error == 0) return absl::OkStatus();
    if (!IsAnyOf(error, {EEXIST, ENOTEMPTY})) return Cannot("create", to, error);
    return absl::AlreadyExistsError(Quoted(to.native()) +
                                    " appeared while the output was being written");
  }

  bool Link(const Path& file, const Path& name) override {
    return link(file.c_str(), name.c_str()) == 0;
  }

  absl::Status Remove(const Path& path, Depth depth) override {
    if (depth == Depth::kAlone) {
      return remove(path.c_str()) == 0 || UnlessGone(errno) == 0 ? absl::OkStatus()
                                                                 : Cannot("remove", path);
    }
    constexpr int kTries = 1000;  // Another thread may still be adding files.
    int error = ENOTEMPTY;
    for (int i = 0; i < kTries && error == ENOTEMPTY; ++i)
      error = RemoveTree(AT_FDCWD, path.c_str());
    return error == 0 ? absl::OkStatus() : Cannot("remove", path, error);
  }

  absl::Status SetMode(const Path& path, mode_t mode) override {
    if (chmod(path.c_str(), mode) == 0 || IsAnyOf(errno, {EPERM, ENOTSUP, ENOSYS}))
      return absl::OkStatus();
    return Cannot("set the permissions of", path);
  }

  bool SetGroup(const Path& path, gid_t group) override {
    return chown(path.c_str(), static_cast<uid_t>(-1), group) == 0;
  }

  void SetMark(const Path& folder, const std::string& mark) override {
    setxattr(folder.c_str(), kMarkAttribute, mark.data(), mark.size(), /*flags=*/0);
  }

  std::string MarkOf(const Path& folder) override {
    std::array<char, 64> mark;
    const ssize_t size = getxattr(folder.c_str(), kMarkAttribute, mark.data(), mark.size());
    return {mark.begin(), mark.begin() + std::max<ssize_t>(size, 0)};
  }

  absl::StatusOr<Lock> LockFolder(const Path& folder) override {
    Descriptor opened = Descriptor::OfFolder(folder);
    if (opened.number < 0) return Cannot("open the folder", folder);
    if (flock(opened.number, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      return absl::UnavailableError("another mxq is writing to " + Quoted(folder.native()));
    }
    return std::make_shared<LockedDescriptor>(std::move(opened));
  }

  absl::StatusOr<Lock> LockNames(const Path& lock_file, const Claim& claim) override {
    Descriptor file(open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
    if (file.number < 0) return Cannot("create", lock_file);
    for (struct flock& range : RangesOf(claim)) {
      while (fcntl(file.number, F_OFD_SETLK, &range) != 0) {
        if (errno != EAGAIN && errno != EACCES) break;  // There are no locks here.
        if (!claim.on_wait) return nullptr;
        MXQ_RETURN_IF_ERROR(claim.on_wait());
        std::this_thread::sleep_for(kTryLockEvery);
      }
    }
    return std::make_shared<LockedDescriptor>(std::move(file));
  }
};

}  // namespace

Storage& LocalStorage() {
  static auto* const storage = new Local;  // Never destroyed: a signal may arrive during exit.
  return *storage;
}

}  // namespace mxq::checkpoint
