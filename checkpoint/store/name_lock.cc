#include "mxq/checkpoint/store/name_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

using Range = struct flock;

constexpr Range kEveryByte = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

// 28 bits suit any lock manager. Two names that share a byte only take turns.
Range ByteOf(const Path& name) {
  Range range = kEveryByte;
  range.l_start = std::stol(ChecksumOf(name.native()).substr(0, 7), nullptr, 16);
  range.l_len = 1;
  return range;
}

// In the order of the names, so that no two claims wait for each other.
std::vector<Range> RangesOf(const Claim& claim) {
  if (!claim.names) return {kEveryByte};
  std::vector<Range> ranges;
  for (const Path& name : *claim.names) ranges.push_back(ByteOf(name));
  return ranges;
}

}  // namespace

absl::StatusOr<std::unique_ptr<NameLock>> NameLock::Take(const Path& lock_file,
                                                         const Claim& claim) {
  const int descriptor = open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) return FileStatus(LastError(), "create", lock_file);
  std::unique_ptr<NameLock> lock(new NameLock(descriptor));

  bool has_waited = false;
  for (Range& range : RangesOf(claim)) {
    if (fcntl(descriptor, F_OFD_SETLK, &range) == 0) continue;
    if (errno != EAGAIN && errno != EACCES) break;  // There are no locks here.
    if (!claim.on_wait) return nullptr;
    if (!std::exchange(has_waited, true)) claim.on_wait();
    if (TEMP_FAILURE_RETRY(fcntl(descriptor, F_OFD_SETLKW, &range)) != 0) {
      return FileStatus(LastError(), "lock", lock_file);
    }
  }
  return lock;
}

NameLock::~NameLock() { close(descriptor_); }

}  // namespace mxq::checkpoint
