// Storage for URLs, on the functions of mxq._urls.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/store/paths.h"
#include "mxq/checkpoint/store/urls.h"
#include "mxq/client/python/native/call.h"

namespace mxq::python {
namespace {

using checkpoint::Entry;
using checkpoint::EntryType;
using checkpoint::Path;
using checkpoint::SharedFile;

template <typename... Arguments>
nb::object CallUrls(const char* function, Arguments&&... arguments) {
  return CallPython(nb::module_::import_("mxq._urls").attr(function),
                    nb::make_tuple(std::forward<Arguments>(arguments)...));
}

// Whatever a back end raises is an error of the storage, and never damage to a file.
absl::Status Try(const char* action, const Path& url, const std::function<void()>& work) {
  return WithGil([&] {
    const std::string what = absl::StrFormat("cannot %s %s", action, Quoted(url.native()));
    try {
      work();
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_FileNotFoundError)) return ErrnoStatus(ENOENT, what);
      return ErrnoStatus(error.matches(PyExc_PermissionError) ? EACCES : EIO,
                         absl::StrFormat("%s: %s", what, nb::repr(error.value()).c_str()));
    } catch (const nb::cast_error&) {
      return ErrnoStatus(EILSEQ, what);
    }
  });
}

absl::Status Unsupported(const Path& url) {
  return InvalidArgument("%s is a URL; expected a local path here", Quoted(url.native()));
}

class UrlFile final : public checkpoint::File {
 public:
  using File::File;

  absl::Status Read(int64_t offset, std::span<std::byte> into) const override {
    if (into.empty()) return absl::OkStatus();
    return Try("read", path(), [&] { CallUrls("read", path().native(), offset, ViewOf(into)); });
  }
  absl::Status Write(int64_t /*offset*/, std::span<const std::byte> /*bytes*/) const override {
    return Unsupported(path());
  }
  absl::Status Sync() const override { return Unsupported(path()); }
};

class UrlUpload final : public checkpoint::File {
 public:
  UrlUpload(const Path& url, nb::object upload) : File(url, {}), upload_(upload.release()) {}
  UrlUpload(const UrlUpload&) = delete;
  UrlUpload& operator=(const UrlUpload&) = delete;
  ~UrlUpload() override {
    Try("abandon", path(), [&] {
      CallPython(nb::steal(upload_).attr("close"), nb::tuple());
    }).IgnoreError();
  }

  bool is_stream() const override { return true; }

  absl::Status Read(int64_t /*offset*/, std::span<std::byte> /*into*/) const override {
    return Unsupported(path());
  }
  absl::Status Write(int64_t /*offset*/, std::span<const std::byte> bytes) const override {
    if (bytes.empty()) return absl::OkStatus();
    return Try("write", path(),
               [&] { CallPython(upload_.attr("write"), nb::make_tuple(ViewOf(bytes))); });
  }
  absl::Status Sync() const override {
    return Try("write", path(), [&] { CallPython(upload_.attr("commit"), nb::tuple()); });
  }

 private:
  const nb::handle upload_;  // Its reference is given up with the GIL.
};

class UrlStorage final : public checkpoint::Storage {
 public:
  absl::StatusOr<SharedFile> Open(const Path& url) override {
    MXQ_ASSIGN_OR_RETURN(const Entry entry, checkpoint::EntryAt(url));
    if (entry.type == EntryType::kFile) return std::make_shared<UrlFile>(url, entry);
    return InvalidArgument("%s is a folder; expected a file", Quoted(url.native()));
  }

  absl::StatusOr<SharedFile> Create(const Path& url, int64_t /*size*/) override {
    SharedFile file;
    MXQ_RETURN_IF_ERROR(Try("create", url, [&] {
      file = std::make_shared<UrlUpload>(url, CallUrls("Upload", url.native()));
    }));
    return file;
  }

  absl::StatusOr<Entry> Look(const Path& url, Links /*links*/) override {
    std::optional<std::tuple<bool, int64_t, ino_t, time_t>> found;
    MXQ_RETURN_IF_ERROR(Try("look for", url, [&] {
      found = nb::cast<decltype(found)>(CallUrls("look", url.native()));
    }));
    if (!found) return Entry();
    const auto [is_folder, size, identity, version] = *found;
    // Who may read it is unknown, so a local copy is its owner's alone.
    return Entry{.type = is_folder ? EntryType::kFolder : EntryType::kFile,
                 .id = {0, identity},
                 .size = size,
                 .mode = is_folder ? 0700U : 0600U,
                 .modified = {.tv_sec = version}};
  }

  absl::StatusOr<Path> Resolve(const Path& url) override { return url; }

  absl::StatusOr<std::vector<Path>> List(const Path& url) override {
    std::vector<Path> names;
    MXQ_RETURN_IF_ERROR(Try("list", url, [&] {
      names = nb::cast<std::vector<Path>>(CallUrls("names_in", url.native()));
    }));
    return names;
  }

  // An object store has no renames, locks or permissions.
  absl::StatusOr<bool> CreateFolder(const Path& url, mode_t) override { return Unsupported(url); }
  absl::Status SyncFolder(const Path& url) override { return Unsupported(url); }
  absl::Status Rename(const Path& url, const Path&, Target) override { return Unsupported(url); }
  absl::Status Remove(const Path& url, Depth) override { return Unsupported(url); }
  absl::Status SetMode(const Path& url, mode_t) override { return Unsupported(url); }
  absl::StatusOr<Lock> LockFolder(const Path& url) override { return Unsupported(url); }
  absl::StatusOr<Lock> LockNames(const Path& url, const checkpoint::Claim&) override {
    return Unsupported(url);
  }
  bool Link(const Path&, const Path&) override { return false; }
  bool SetGroup(const Path&, gid_t) override { return false; }
  void SetMark(const Path&, const std::string&) override {}
  std::string MarkOf(const Path&) override { return ""; }
  void Refresh(const Path&) override {}
};

}  // namespace

void UseFsspec() {
  static auto* const storage = new UrlStorage;  // Never destroyed: a save may run during exit.
  checkpoint::SetUrlStorage(*storage);
}

}  // namespace mxq::python
