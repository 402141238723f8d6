#include "mxq/checkpoint/store/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

bool IsInMemory(int descriptor) {
  struct statfs system = {};
  return fstatfs(descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

// Where a file system cannot reserve space, the writes report a full disk instead. So they do in
// memory, where reserving takes nearly as long as writing, and holds up every writer meanwhile.
int Reserve(int descriptor, int64_t size) {
  if (size > 0 && !IsInMemory(descriptor)) {
    if (TEMP_FAILURE_RETRY(fallocate(descriptor, 0, 0, size)) == 0) return 0;
    if (errno != EOPNOTSUPP) return -1;
  }
  return ftruncate(descriptor, size);
}

// Tools restore a file's time of modification, but none can set its time of change.
std::string StampOf(const struct stat& facts) {
  return absl::StrFormat("%d %d.%d %d.%d", facts.st_size, facts.st_mtim.tv_sec,
                         facts.st_mtim.tv_nsec, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec);
}

}  // namespace

// The kernel lets one pwrite at a time into a file, and in memory that lock is the bottleneck. A
// mapping costs half as much again but takes no lock, so writers that would queue go that way.
class File::Bypass {
 public:
  Bypass(int descriptor, int64_t size)
      : size_(size), map_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)) {}
  ~Bypass() {
    if (map_ != MAP_FAILED) munmap(map_, size_);
  }

  // Takes the write if there is a queue. Otherwise the caller joins that, and must Leave.
  bool TakeOrJoin(int64_t offset, std::span<const std::byte> bytes) {
    constexpr int kShortQueue = 2;  // One writes, and one is ready to.
    if (queued_ >= kShortQueue && Write(offset, bytes)) return true;
    ++queued_;
    return false;
  }

  void Leave() { --queued_; }

 private:
  bool Write(int64_t offset, std::span<const std::byte> bytes) const {
    if (map_ == MAP_FAILED || offset + std::ssize(bytes) > size_) return false;
    const int64_t in_page = offset % getpagesize();
    std::byte* const pages = static_cast<std::byte*>(map_) + offset - in_page;
    // This reports a full file system, where touching the pages would raise SIGBUS.
    if (madvise(pages, in_page + bytes.size(), MADV_POPULATE_WRITE) != 0) return false;
    std::ranges::copy(bytes, pages + in_page);
    madvise(pages, in_page + bytes.size(), MADV_DONTNEED);  // They stay in the file.
    return true;
  }

  const int64_t size_;
  void* const map_;
  std::atomic<int> queued_ = 0;
};

File::File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

absl::StatusOr<File> File::Open(const Path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return FileStatus(LastError(), "open", path);
  File file(path, descriptor);
  struct stat facts = {};
  if (fstat(descriptor, &facts) != 0) return FileStatus(LastError(), "open", path);
  if (!S_ISREG(facts.st_mode)) {
    return InvalidArgument("%s is a %s; expected a regular file", Quoted(path.native()),
                           S_ISDIR(facts.st_mode) ? "folder" : "pipe or device");
  }
  file.size_ = facts.st_size;
  file.stamp_ = StampOf(facts);
  return file;
}

absl::StatusOr<File> File::Create(const Path& path, int64_t size) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
  if (descriptor < 0) return FileStatus(LastError(), "create", path);
  File file(path, descriptor);
  if (Reserve(descriptor, size) != 0) {
    const std::error_code error = LastError();
    return FileStatus(error, absl::StrFormat("reserve %d bytes for", size), path);
  }
  file.size_ = size;
  if (IsInMemory(descriptor)) file.bypass_ = std::make_unique<Bypass>(descriptor, size);
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_),
      stamp_(std::move(other.stamp_)),
      bypass_(std::move(other.bypass_)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::Read(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_, into.data(), into.size(), offset));
    if (count < 0) return FileStatus(LastError(), "read", path_);
    if (count == 0) {
      return absl::DataLossError(Quoted(path_.native()) + " became shorter while it was read");
    }
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> File::ReadText(int64_t offset, int64_t length) const {
  std::string text(length, '\0');
  MXQ_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status File::Write(int64_t offset, std::span<const std::byte> bytes) const {
  if (bypass_ && bypass_->TakeOrJoin(offset, bytes)) return absl::OkStatus();
  const absl::Cleanup leave = [this] {
    if (bypass_) bypass_->Leave();
  };
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    if (count < 0) return FileStatus(LastError(), "write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() const {
  return fdatasync(descriptor_) == 0 ? absl::OkStatus() : FileStatus(LastError(), "write", path_);
}

absl::StatusOr<std::string> ReadTextFile(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const File file, File::Open(path));
  if (file.size() > kMaxTextBytes) {
    return InvalidArgument("%s has %d bytes; the limit is %d", Quoted(path.native()), file.size(),
                           kMaxTextBytes);
  }
  MXQ_ASSIGN_OR_RETURN(std::string text, file.ReadText(0, file.size()));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return InvalidArgument("%s is UTF-16; save it as UTF-8", Quoted(path.native()));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

absl::Status WriteTextFile(const Path& path, std::string_view text) {
  MXQ_ASSIGN_OR_RETURN(const File file, File::Create(path, std::ssize(text)));
  MXQ_RETURN_IF_ERROR(file.Write(0, std::as_bytes(std::span(text))));
  return file.Sync();
}

}  // namespace mxq::checkpoint
