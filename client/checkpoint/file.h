// Files that threads read and write by position. Every error names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace mxq::checkpoint {

using Path = std::filesystem::path;

class File {
 public:
  // For reading. Follows symbolic links, and refuses all but regular files.
  static absl::StatusOr<File> Open(const Path& path);

  // For writing. Never replaces a file, and reserves the space now so that a full disk fails early.
  static absl::StatusOr<File> Create(const Path& path, int64_t size);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  int64_t size() const { return size_; }

  absl::Status Read(int64_t offset, std::span<std::byte> into) const;
  absl::StatusOr<std::string> ReadText(int64_t offset, int64_t length) const;
  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const;

  // Waits for the disk. Without this, a crash could leave zeros under a valid header.
  absl::Status Sync() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  Path path_;
  int descriptor_;
  int64_t size_ = 0;
};

inline constexpr int64_t kMaxTextBytes = 100'000'000;

// A whole text file of at most kMaxTextBytes, without any byte-order mark.
absl::StatusOr<std::string> ReadTextFile(const Path& path);

absl::Status WriteTextFile(const Path& path, std::string_view text);

// Writes a real file, even if `from` is a link.
absl::Status CopyFile(const Path& from, const Path& to);

// Steps through `size` bytes, lending `visit` a buffer for each step.
using ChunkVisitor = std::function<absl::Status(int64_t offset, std::span<std::byte> buffer)>;
absl::Status ForEachChunk(int64_t size, const ChunkVisitor& visit);

// The names in a folder, sorted.
absl::StatusOr<std::vector<Path>> ListFolder(const Path& folder);

// Creates the folders between `root`, which must exist, and `root / name`. Gives the latter.
absl::StatusOr<Path> PrepareEntry(const Path& root, const Path& name);

// "cannot <action> "<path>": <error>", or OK if there is no error.
absl::Status FileStatus(std::error_code error, std::string_view action, const Path& path);

// The error of the last system call.
std::error_code LastError();

}  // namespace mxq::checkpoint
