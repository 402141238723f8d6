#include "mxq/checkpoint/store/storage.h"
#include "mxq/checkpoint/store/urls.h"

namespace mxq::checkpoint {

Storage& StorageOf(const Path& path) {
  Storage* const remote = UrlStorageOf(path);
  return remote != nullptr ? *remote : LocalStorage();
}

}  // namespace mxq::checkpoint
