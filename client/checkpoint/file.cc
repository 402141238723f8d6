#include "mxq/client/checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {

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
  return file;
}

absl::StatusOr<File> File::Create(const Path& path, int64_t size) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
  if (descriptor < 0) return FileStatus(LastError(), "create", path);
  File file(path, descriptor);
  // Where a file system cannot reserve space, the writes report a full disk instead.
  if (size > 0 && TEMP_FAILURE_RETRY(fallocate(descriptor, 0, 0, size)) != 0 &&
      errno != EOPNOTSUPP) {
    const std::error_code error = LastError();
    return FileStatus(error, absl::StrFormat("reserve %d bytes for", size), path);
  }
  file.size_ = size;
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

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

absl::Status CopyFile(const Path& from, const Path& to) {
  MXQ_ASSIGN_OR_RETURN(const File source, File::Open(from));
  MXQ_ASSIGN_OR_RETURN(const File copy, File::Create(to, source.size()));
  MXQ_RETURN_IF_ERROR(ForEachChunk(source.size(), [&](int64_t offset, std::span<std::byte> chunk) {
    MXQ_RETURN_IF_ERROR(source.Read(offset, chunk));
    return copy.Write(offset, chunk);
  }));
  return copy.Sync();
}

absl::Status ForEachChunk(int64_t size, const ChunkVisitor& visit) {
  constexpr int64_t kChunkBytes = int64_t{1} << 20;
  std::vector<std::byte> buffer(std::min(size, kChunkBytes));
  for (int64_t offset = 0; offset < size; offset += kChunkBytes) {
    MXQ_RETURN_IF_ERROR(
        visit(offset, std::span(buffer).first(std::min(size - offset, kChunkBytes))));
  }
  return absl::OkStatus();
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

absl::StatusOr<Path> PrepareEntry(const Path& root, const Path& name) {
  Path folder = root;
  for (const Path& component : name.parent_path()) {
    std::error_code error;
    std::filesystem::create_directory(folder /= component, error);
    MXQ_RETURN_IF_ERROR(FileStatus(error, "create", folder));
  }
  return root / name;
}

absl::Status FileStatus(std::error_code error, std::string_view action, const Path& path) {
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(),
                             absl::StrFormat("cannot %s %s", action, Quoted(path.native())));
}

std::error_code LastError() { return {errno, std::generic_category()}; }

}  // namespace mxq::checkpoint
