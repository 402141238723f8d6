// A library to preload. It fails the ordered call with EIO, counting only calls on files under
// $MXQ_FAIL_UNDER. Their paths must be absolute, or relative to an open folder.

#undef _FORTIFY_SOURCE  // It would define some of these functions itself.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <string>
#include <type_traits>

#include "mxq/tests/faults/ordered_fault.h"

namespace {

bool IsWatched(const char* path) {
  const char* const folder = std::getenv("MXQ_FAIL_UNDER");
  return folder != nullptr && std::string_view(path).starts_with(folder);
}

bool IsWatched(int descriptor) {
  char path[PATH_MAX] = {};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  const int saved = errno;
  const bool named = readlink(link.c_str(), path, sizeof(path) - 1) > 0;
  errno = saved;
  return named && IsWatched(path);
}

bool IsWatched(DIR* folder) { return IsWatched(dirfd(folder)); }

template <typename Result>
Result Fail() {
  errno = EIO;
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

// Calls the C library's function `name`, unless this is the `call` to fail.
template <typename Result = int, typename File, typename... Arguments>
Result Forward(const char* call, const char* name, File file, Arguments... arguments) {
  if (IsWatched(file) && mxq::test::IsOrderedToFail(call)) return Fail<Result>();
  const auto real = reinterpret_cast<Result (*)(File, Arguments...)>(dlsym(RTLD_NEXT, name));
  return real(file, arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return Forward("open", __func__, path, flags, mode);
}

ssize_t pread(int file, void* into, size_t bytes, off_t offset) {
  return Forward<ssize_t>("read", __func__, file, into, bytes, offset);
}

ssize_t pwrite(int file, const void* from, size_t bytes, off_t offset) {
  return Forward<ssize_t>("write", __func__, file, from, bytes, offset);
}

int fallocate(int file, int mode, off_t offset, off_t bytes) {
  return Forward("write", __func__, file, mode, offset, bytes);
}

int ftruncate(int file, off_t bytes) { return Forward("write", __func__, file, bytes); }
int fsync(int file) { return Forward("sync", __func__, file); }
int fdatasync(int file) { return Forward("sync", __func__, file); }
int rename(const char* from, const char* to) { return Forward("rename", __func__, from, to); }
int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  if (IsWatched(from) && mxq::test::IsOrderedToFail("rename")) return Fail<int>();
  return static_cast<int>(syscall(SYS_renameat2, from_folder, from, to_folder, to, flags));
}

int chmod(const char* path, mode_t mode) { return Forward("write", __func__, path, mode); }
int mkdir(const char* path, mode_t mode) { return Forward("mkdir", __func__, path, mode); }
char* mkdtemp(char* path) { return Forward<char*>("mkdir", __func__, path); }
int stat(const char* path, struct stat* facts) { return Forward("stat", __func__, path, facts); }
int lstat(const char* path, struct stat* facts) { return Forward("stat", __func__, path, facts); }
int fstat(int file, struct stat* facts) { return Forward("stat", __func__, file, facts); }
DIR* fdopendir(int folder) { return Forward<DIR*>("list", __func__, folder); }
dirent* readdir(DIR* folder) { return Forward<dirent*>("list", __func__, folder); }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
