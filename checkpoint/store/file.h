// Files that threads read and write by position. Every error names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/paths.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {

class File {
 public:
  // For reading. Follows symbolic links, and refuses all but regular files.
  static absl::StatusOr<File> Open(const Path& path);

  // For writing. Never replaces a file, and reserves the space now so that a full disk fails early.
  static absl::StatusOr<File> Create(const Path& path, int64_t size);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }

  // As it was opened or created.
  int64_t size() const { return size_; }

  // Text that will differ if the file is opened again after it has been written to or replaced.
  const std::string& stamp() const { return stamp_; }

  absl::Status Read(int64_t offset, std::span<std::byte> into) const;
  absl::StatusOr<std::string> ReadText(int64_t offset, int64_t length) const;
  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const;

  // Waits for the disk. Without this, a crash could leave zeros under a valid header.
  absl::Status Sync() const;

 private:
  class Bypass;

  File(Path path, int descriptor);

  Path path_;
  int descriptor_;
  int64_t size_ = 0;
  std::string stamp_;
  std::unique_ptr<Bypass> bypass_;  // Of a file that was created in memory.
};

inline constexpr int64_t kMaxTextBytes = 100'000'000;

// A whole text file of at most kMaxTextBytes, without any byte-order mark.
absl::StatusOr<std::string> ReadTextFile(const Path& path);

absl::Status WriteTextFile(const Path& path, std::string_view text);

// `parse` of a text file, with the file's name in any error.
template <typename Parser>
auto ParseFile(const Path& path, Parser parse) -> decltype(parse("")) {
  MXQ_ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  auto parsed = parse(std::move(text));
  MXQ_RETURN_IF_ERROR(WithContext(parsed.status(), Quoted(path.native())));
  return parsed;
}

}  // namespace mxq::checkpoint
