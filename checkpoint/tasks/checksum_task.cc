#include "mxq/checkpoint/tasks/checksum_task.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

constexpr int64_t kPieceBytes = 16 << 20;

// The files are open only from the time that the task is cut, since a folder may have very many.
class PieceReader {
 public:
  absl::StatusOr<size_t> Open(const Path& path, Covering covering,
                              const std::optional<Path>& copy) {
    MXQ_ASSIGN_OR_RETURN(file_, File::Open(path));
    const int64_t size = std::max<int64_t>(file_->size(), 1);
    piece_bytes_ = covering == Covering::kWhole ? size : kPieceBytes;
    checksums_.resize(CeilDiv(size, piece_bytes_));
    MXQ_ASSIGN_OR_RETURN(copy_, copy ? File::Create(*copy, file_->size()) : SharedFile());
    return checksums_.size();
  }

  absl::StatusOr<Statistics> Read(int64_t piece, Worker& worker) {
    constexpr int64_t kReadBytes = 1 << 20;  // It stays in a core's own cache.
    const int64_t start = piece * piece_bytes_;
    const int64_t end = std::min(start + piece_bytes_, file_->size());
    RunningChecksum checksum;
    for (int64_t at = start; at < end; at += kReadBytes) {
      const auto bytes = worker.Borrow(Worker::Buffer::kValues, std::min(kReadBytes, end - at));
      MXQ_RETURN_IF_ERROR(file_->Read(at, bytes));
      checksum.Add(bytes);
      if (copy_) MXQ_RETURN_IF_ERROR(copy_->Write(at, bytes));
      MXQ_RETURN_IF_ERROR(
          worker.Reach(static_cast<double>(at - start) / static_cast<double>(end - start)));
    }
    checksums_[piece] = checksum.text();
    return Statistics();
  }

  // Gives the file's checksum.
  absl::StatusOr<std::string> Close() {
    if (copy_) MXQ_RETURN_IF_ERROR(copy_->Sync());
    copy_.reset();
    file_.reset();
    return checksums_.size() == 1 ? checksums_.front() : ChecksumOf(absl::StrJoin(checksums_, ""));
  }

 private:
  SharedFile file_;
  SharedFile copy_;
  int64_t piece_bytes_ = 0;
  std::vector<std::string> checksums_;
};

}  // namespace

absl::StatusOr<Task> ChecksumTask(const Path& file, Covering covering,
                                  const std::optional<Path>& copy, ChecksumTaker done) {
  MXQ_ASSIGN_OR_RETURN(const SharedFile opened, File::Open(file));
  const auto reader = std::make_shared<PieceReader>();
  Task task = {{.input_bytes = opened->size()}};
  task.is_file = true;
  task.cut = [=](Task&) -> absl::StatusOr<Steps> {
    MXQ_ASSIGN_OR_RETURN(const size_t pieces, reader->Open(file, covering, copy));
    Steps steps;
    for (size_t piece = 0; piece < pieces; ++piece) {
      steps.emplace_back(std::bind_front(&PieceReader::Read, reader, piece));
    }
    return steps;
  };
  task.finish = [reader, done = std::move(done)](const Task&) {
    MXQ_ASSIGN_OR_RETURN(const std::string checksum, reader->Close());
    return done ? done(checksum) : absl::OkStatus();
  };
  return task;
}

absl::StatusOr<Task> VerifyingTask(const Path& file, const ListedFile& listed, const Path& listing,
                                   const std::optional<Path>& copy) {
  return ChecksumTask(file, listed.covering, copy, [=](const std::string& found) {
    return CheckMatches(found, listed, file, listing);
  });
}

ChecksumTaker KeepIn(std::string& target) {
  return [&target](const std::string& checksum) {
    target = checksum;
    return absl::OkStatus();
  };
}

}  // namespace mxq::checkpoint
