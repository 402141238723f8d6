#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

std::string File::stamp() const {
  return absl::StrFormat("%d %d.%d %d.%d", size(), entry_.modified.tv_sec, entry_.modified.tv_nsec,
                         entry_.changed.tv_sec, entry_.changed.tv_nsec);
}

absl::StatusOr<std::string> File::ReadText(int64_t offset, int64_t length) const {
  std::string text(length, '\0');
  MXQ_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status CheckNotLfsPointer(const Path& path, std::string_view start) {
  if (!start.starts_with(kLfsPointerStart)) return absl::OkStatus();
  return InvalidArgument("%s is a Git LFS pointer, and not the file; run `git lfs pull`",
                         Quoted(path.native()));
}

absl::StatusOr<std::string> ReadTextFile(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(path));
  if (file->size() > kMaxTextBytes) {
    return InvalidArgument("%s has %d bytes; the limit is %d", Quoted(path.native()), file->size(),
                           kMaxTextBytes);
  }
  MXQ_ASSIGN_OR_RETURN(std::string text, file->ReadText(0, file->size()));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return InvalidArgument("%s is UTF-16; save it as UTF-8", Quoted(path.native()));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

absl::Status WriteTextFile(const Path& path, std::string_view text) {
  MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Create(path, std::ssize(text)));
  MXQ_RETURN_IF_ERROR(file->Write(0, std::as_bytes(std::span(text))));
  return file->Sync();
}

}  // namespace mxq::checkpoint
