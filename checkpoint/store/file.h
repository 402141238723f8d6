// Files that threads read and write by position. Every error names the file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/paths.h"

namespace mxq::checkpoint {

class File {
 public:
  // As Storage has them.
  static absl::StatusOr<SharedFile> Open(const Path& path) { return StorageOf(path).Open(path); }
  static absl::StatusOr<SharedFile> Create(const Path& path, int64_t size) {
    return StorageOf(path).Create(path, size);
  }

  File(Path path, const Entry& entry) : path_(std::move(path)), entry_(entry) {}
  virtual ~File() = default;

  const Path& path() const { return path_; }

  // As it was opened or created.
  const Entry& entry() const { return entry_; }
  int64_t size() const { return entry_.size; }

  // Text that will differ if the file is opened again after it has been written to or replaced.
  std::string stamp() const;

  // Whether it must be written in order.
  virtual bool is_stream() const { return false; }

  virtual absl::Status Read(int64_t offset, std::span<std::byte> into) const = 0;
  virtual absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const = 0;

  // Waits for the disk. Without this, a crash could leave zeros under a valid header.
  virtual absl::Status Sync() const = 0;

  absl::StatusOr<std::string> ReadText(int64_t offset, int64_t length) const;

  // The first `length` bytes, or all if there are fewer.
  absl::StatusOr<std::string> ReadStart(int64_t length) const {
    return ReadText(0, std::min(length, size()));
  }

 private:
  const Path path_;
  const Entry entry_;
};

inline constexpr int64_t kMaxTextBytes = 100'000'000;

// A whole text file of at most kMaxTextBytes, without any byte-order mark.
absl::StatusOr<std::string> ReadTextFile(const Path& path);

absl::Status WriteTextFile(const Path& path, std::string_view text);

// A clone that was made without Git LFS has small texts that start so in place of large files.
inline constexpr std::string_view kLfsPointerStart = "version https://git-lfs";
absl::Status CheckNotLfsPointer(const Path& path, std::string_view start);

// `parse` of a text file, with the file's name in any error.
template <typename Parser>
auto ParseFile(const Path& path, Parser parse) -> decltype(parse("")) {
  MXQ_ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  MXQ_RETURN_IF_ERROR(CheckNotLfsPointer(path, text));
  return WithContext(parse(std::move(text)), Quoted(path.native()));
}

}  // namespace mxq::checkpoint
