// A Storage whose calls fail when a test says so.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::test {

// Asks `fails` about each open, read, write, sync, rename, mkdir, stat, list and remove. The calls
// that cannot report a failure are passed on.
class FailingStorage final : public checkpoint::Storage {
 public:
  using Fails = std::function<bool(std::string_view call)>;
  using Path = checkpoint::Path;
  using SharedFile = checkpoint::SharedFile;

  FailingStorage(Storage& real, Fails fails) : real_(real), fails_(std::move(fails)) {}

  absl::StatusOr<SharedFile> Open(const Path& path) override {
    return Wrapped(Unless("open", [&] { return real_.Open(path); }));
  }
  absl::StatusOr<SharedFile> Create(const Path& path, int64_t size) override {
    return Wrapped(Unless("open", [&] { return real_.Create(path, size); }));
  }
  absl::StatusOr<checkpoint::Entry> Look(const Path& path, Links links) override {
    return Unless("stat", [&] { return real_.Look(path, links); });
  }
  absl::StatusOr<Path> Resolve(const Path& path) override {
    return Unless("stat", [&] { return real_.Resolve(path); });
  }
  absl::StatusOr<std::vector<Path>> List(const Path& folder) override {
    return Unless("list", [&] { return real_.List(folder); });
  }
  absl::StatusOr<bool> CreateFolder(const Path& path, mode_t mode) override {
    return Unless("mkdir", [&] { return real_.CreateFolder(path, mode); });
  }
  absl::Status SyncFolder(const Path& folder) override {
    return Unless("sync", [&] { return real_.SyncFolder(folder); });
  }
  absl::Status Rename(const Path& from, const Path& to, Target target) override {
    return Unless("rename", [&] { return real_.Rename(from, to, target); });
  }
  absl::Status Remove(const Path& path, Depth depth) override {
    return Unless("remove", [&] { return real_.Remove(path, depth); });
  }
  absl::Status SetMode(const Path& path, mode_t mode) override {
    return Unless("write", [&] { return real_.SetMode(path, mode); });
  }
  absl::StatusOr<Lock> LockFolder(const Path& folder) override {
    return Unless("open", [&] { return real_.LockFolder(folder); });
  }
  absl::StatusOr<Lock> LockNames(const Path& lock_file, const checkpoint::Claim& claim) override {
    return Unless("open", [&] { return real_.LockNames(lock_file, claim); });
  }

  void Refresh(const Path& folder) override { real_.Refresh(folder); }
  bool Link(const Path& file, const Path& name) override { return real_.Link(file, name); }
  bool SetGroup(const Path& path, gid_t group) override { return real_.SetGroup(path, group); }
  void SetMark(const Path& folder, const std::string& mark) override {
    real_.SetMark(folder, mark);
  }
  std::string MarkOf(const Path& folder) override { return real_.MarkOf(folder); }

 private:
  class FailingFile final : public checkpoint::File {
   public:
    FailingFile(const FailingStorage& storage, SharedFile real)
        : File(real->path(), real->entry()), storage_(storage), real_(std::move(real)) {}

    absl::Status Read(int64_t offset, std::span<std::byte> into) const override {
      return storage_.Unless("read", [&] { return real_->Read(offset, into); });
    }
    absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const override {
      return storage_.Unless("write", [&] { return real_->Write(offset, bytes); });
    }
    absl::Status Sync() const override {
      return storage_.Unless("sync", [&] { return real_->Sync(); });
    }

   private:
    const FailingStorage& storage_;
    const SharedFile real_;
  };

  template <typename Real>
  std::invoke_result_t<Real> Unless(std::string_view call, const Real& real) const {
    if (fails_(call)) return absl::UnknownError("an injected fault");
    return real();
  }

  absl::StatusOr<SharedFile> Wrapped(absl::StatusOr<SharedFile> file) const {
    if (!file.ok()) return file;
    return std::make_shared<FailingFile>(*this, *std::move(file));
  }

  Storage& real_;
  const Fails fails_;
};

}  // namespace mxq::test
