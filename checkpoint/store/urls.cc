#include "mxq/checkpoint/store/urls.h"

#include <atomic>

#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constinit std::atomic<Storage*> url_storage = nullptr;

}  // namespace

void SetUrlStorage(Storage& storage) { url_storage = &storage; }

Storage* UrlStorageOf(const Path& path) {
  // A stage is removed even when no memory is left, and a Location would allocate.
  if (path.native().find("://") == std::string::npos) return nullptr;
  return Location(path).store.empty() ? nullptr : url_storage.load();
}

Location::Location(const Path& path) : within(path) {
  static const RE2 kUrl(R"((?s)([\w+.:-]+://(?:[^/]*/)?)(.*))", RE2::Latin1);
  std::string rest;
  if (url_storage != nullptr && RE2::FullMatch(path.native(), kUrl, &store, &rest)) {
    within = "/" + rest;
  }
}

}  // namespace mxq::checkpoint
