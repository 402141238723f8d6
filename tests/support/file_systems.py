"""Makes a local file system act, for one program, as some shared ones do."""

import shutil
import subprocess
from pathlib import Path

from support.tools import unavailable

# As on NFS without its lock manager, and on many FUSE mounts.
NO_LOCKS = """
int fcntl(int descriptor, int command, void *argument) {
  if (command != F_OFD_SETLK) return syscall(SYS_fcntl, descriptor, command, argument);
  prove();
  errno = ENOLCK;
  return -1;
}
"""

# As over a network.
SLOW_REMOVAL = """
int unlinkat(int folder, const char *name, int flags) {
  prove();
  usleep(50000);
  return syscall(SYS_unlinkat, folder, name, flags);
}
"""

# As in an image.
FIXED_TIMES = """
int fstat(int descriptor, struct stat *facts) {
  prove();
  const int result = fstatat(descriptor, "", facts, AT_EMPTY_PATH);
  facts->st_mtim = facts->st_ctim = (struct timespec){0};
  return result;
}
"""

# So slow that a test can act between a program's first look at its input and its reading of values.
STOP_AT_FIRST_LARGE_READ = """
ssize_t pread(int descriptor, void *into, size_t bytes, off_t offset) {
  static _Atomic int large_reads;
  if (bytes >= 32768 && large_reads++ == 0) raise(SIGSTOP);
  return syscall(SYS_pread64, descriptor, into, bytes, offset);
}
"""

_PRELUDE = """
#define _GNU_SOURCE
#define fcntl declared_fcntl
#include <fcntl.h>
#undef fcntl
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static void prove(void) { close(creat(PROOF, 0600)); }
"""


def environment(quirk: str, folder: Path) -> dict[str, str]:
    """The variables that give a program this quirk."""
    if not shutil.which("cc"):
        unavailable("there is no C compiler")
    library = folder / "quirk.so"
    command = ["cc", "-shared", "-fPIC", f'-DPROOF="{library}.met"', "-xc", "-", "-o", library]
    subprocess.run(command, input=_PRELUDE + quirk, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


def was_met(env: dict[str, str]) -> bool:
    """A program that makes other calls than those which the quirk replaces never meets it."""
    return Path(env["LD_PRELOAD"] + ".met").exists()
