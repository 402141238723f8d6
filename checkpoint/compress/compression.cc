#include "mxq/checkpoint/compress/compression.h"

#include <set>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/compress/publishing.h"
#include "mxq/checkpoint/tasks/checksum_task.h"

namespace mxq::checkpoint {
namespace {

Path StoredNameOf(const Compression& compression, const Path& name) {
  const auto link = compression.links.find(name);
  const Path& holder = link != compression.links.end() ? link->second : name;
  return compression.files.contains(holder) ? CompressedName(name) : name;
}

class FolderWriter {
 public:
  FolderWriter(Compression& compression, Sources& sources, const Path& staged, Client& client,
               Progress& progress)
      : compression_(compression),
        sources_(sources),
        staged_(staged),
        client_(client),
        progress_(progress) {}

  absl::Status Write() {
    for (const Path& name : compression_.tree.files) {
      if (compression_.files.contains(name)) {
        unsettled_.insert(name);
      } else if (!compression_.links.contains(name)) {
        MXQ_RETURN_IF_ERROR(AddCopy(name));
      }
    }
    while (!unsettled_.empty() || !copies_.empty()) MXQ_RETURN_IF_ERROR(RunRound());
    return compression_.tree.is_folder ? WriteListing() : absl::OkStatus();
  }

 private:
  absl::Status AddCopy(const Path& name) {
    MXQ_ASSIGN_OR_RETURN(copies_.emplace_back(),
                         ChecksumTask(compression_.tree.root / name, Covering::kPieces,
                                      staged_ / name, KeepIn(listing_[name].checksum)));
    return absl::OkStatus();
  }

  // Makes the copies, and an attempt at each file that has had none that stands.
  absl::Status RunRound() {
    std::vector<Task> copies = std::exchange(copies_, {});
    std::vector<FileJob> jobs = {{copies}};
    for (const Path& name : unsettled_) {
      jobs.push_back(compression_.files.at(name).Attempt(PathOf(name)));
    }
    MXQ_RETURN_IF_ERROR(RunJobs(jobs, client_, progress_));
    for (const Path& name : std::exchange(unsettled_, {})) MXQ_RETURN_IF_ERROR(Settle(name));
    return absl::OkStatus();
  }

  absl::Status Settle(const Path& name) {
    const FileCompressor& file = compression_.files.at(name);
    if (!file.stands()) unsettled_.insert(name);
    if (!file.manifest().is_opaque || name.empty()) return absl::OkStatus();
    MXQ_ASSIGN_OR_RETURN(const int64_t before, FileSize(compression_.tree.root / name));
    if (file.file_bytes() < before) return absl::OkStatus();
    MXQ_RETURN_IF_ERROR(RemoveAlone(PathOf(name)));
    compression_.files.erase(name);
    sources_.erase(CompressedName(name));
    MXQ_RETURN_IF_ERROR(AddSource(sources_, name, name));
    return AddCopy(name);
  }

  absl::Status WriteListing() {
    for (const auto& [name, file] : compression_.files) {
      listing_[CompressedName(name)] = {file.manifest().checksum, Covering::kManifest};
    }
    for (const auto& [name, holder] : compression_.links) {
      listing_[StoredNameOf(compression_, name)].holder = StoredNameOf(compression_, holder);
    }
    return WriteTextFile(staged_ / kCompressedListingName, EncodeListing(listing_));
  }

  Path PathOf(const Path& name) const { return Under(staged_, CompressedName(name)); }

  Compression& compression_;
  Sources& sources_;
  const Path& staged_;
  Client& client_;
  Progress& progress_;
  std::set<Path> unsettled_;
  std::vector<Task> copies_;
  Listing listing_;
};

void AddFates(const Compression& compression, Report& report) {
  report.files.try_emplace(FileFate::kCopied);
  for (const Path& name : compression.tree.files) {
    const auto file = compression.files.find(name);
    if (file == compression.files.end()) {
      const bool is_link = compression.links.contains(name);
      report.files[is_link ? FileFate::kLinked : FileFate::kCopied].push_back(name);
      continue;
    }
    report.Add(file->second.tasks());
    if (file->second.manifest().is_opaque && !name.empty()) {
      report.files[FileFate::kPacked].push_back(name);
    }
  }
}

}  // namespace

absl::StatusOr<Report> RunCompression(Compression& compression, const Output& output,
                                      Client& client, Progress& progress) {
  Sources sources;
  for (const Path& name : compression.tree.files) {
    MXQ_RETURN_IF_ERROR(AddSource(sources, StoredNameOf(compression, name), name));
  }
  std::erase_if(sources, [&](const auto& each) { return compression.links.contains(each.second); });
  const Producer write = [&](const Path& staged) {
    return FolderWriter(compression, sources, staged, client, progress).Write();
  };
  Report report = compression.findings;
  MXQ_ASSIGN_OR_RETURN(report.file_bytes,
                       PublishLike(compression.tree, sources, output, compression.inputs,
                                   kCompressedListingName, write));
  AddFates(compression, report);
  return report;
}

}  // namespace mxq::checkpoint
