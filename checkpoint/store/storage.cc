#include "mxq/checkpoint/store/storage.h"

namespace mxq::checkpoint {

Storage& StorageOf(const Path& /*path*/) { return LocalStorage(); }

}  // namespace mxq::checkpoint
