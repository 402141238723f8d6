// For LD_PRELOAD: the ordered fault in the C library's own calls, which Python makes too. The test
// arms it only around what is to fail.

#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>

#include "mxq/tests/faults/ordered_fault.h"

// Under a name of its own, since the headers' declarations differ in what they promise.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define MXQ_FAILS_AS(call, Result, name, parameters, arguments)                                \
  extern "C" [[gnu::visibility("default")]] Result failing_##name parameters asm(#name);       \
  Result failing_##name parameters {                                                           \
    static auto* const real = reinterpret_cast<Result(*) parameters>(dlsym(RTLD_NEXT, #name)); \
    if (!mxq::test::IsOrderedToFail(call)) return real arguments;                              \
    errno = EIO;                                                                               \
    return -1;                                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(readability-identifier-naming)
MXQ_FAILS_AS("open", int, open, (const char* path, int flags, mode_t mode), (path, flags, mode))
MXQ_FAILS_AS("read", ssize_t, pread, (int file, void* to, size_t bytes, off_t at),
             (file, to, bytes, at))
MXQ_FAILS_AS("write", ssize_t, pwrite, (int file, const void* from, size_t bytes, off_t at),
             (file, from, bytes, at))
MXQ_FAILS_AS("sync", int, fsync, (int file), (file))
MXQ_FAILS_AS("sync", int, fdatasync, (int file), (file))
MXQ_FAILS_AS("mkdir", int, mkdir, (const char* path, mode_t mode), (path, mode))
MXQ_FAILS_AS("rename", int, rename, (const char* from, const char* to), (from, to))
MXQ_FAILS_AS("rename", int, renameat2,
             (int a, const char* from, int b, const char* to, unsigned flags),
             (a, from, b, to, flags))
MXQ_FAILS_AS("remove", int, remove, (const char* path), (path))
MXQ_FAILS_AS("remove", int, unlink, (const char* path), (path))
MXQ_FAILS_AS("remove", int, unlinkat, (int folder, const char* path, int flags),
             (folder, path, flags))
// NOLINTEND(readability-identifier-naming)
