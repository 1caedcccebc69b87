/* The program's own definitions of the calls take the place of the C library's. */
#include "io/failing_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define INTERPOSED __attribute__((visibility("default")))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  disk_call call;
  int passes, error;
  bool armed, struck, stutters, refuses_uncached;
  _Atomic unsigned stutter_count;
  _Atomic int refusals, readable_writes;
  _Atomic int64_t bytes_read;
  char history[64];
} disk;

void disk_fail(disk_call call, int passes, int error) {
  disk.call = call;
  disk.passes = passes;
  disk.error = error;
  disk.armed = true;
  disk.struck = false;
}

bool disk_mend(void) {
  disk.armed = false;
  return disk.struck;
}

void disk_stutter(bool stutters) { disk.stutters = stutters; }

int disk_refuse_uncached(bool refuses) {
  disk.refuses_uncached = refuses;
  return disk.refusals;
}

int disk_readable_writes(void) { return disk.readable_writes; }

int64_t disk_bytes_read(void) { return disk.bytes_read; }

static ssize_t count_read(ssize_t bytes) {
  if (bytes > 0) disk.bytes_read += bytes;
  return bytes;
}

const char *disk_history(void) {
  static char taken[sizeof disk.history];
  memcpy(taken, disk.history, sizeof taken);
  memset(disk.history, 0, sizeof disk.history);
  return taken;
}

static bool strikes(disk_call call, char letter) {
  pthread_mutex_lock(&lock);
  const size_t length = strlen(disk.history);
  if (length + 1 < sizeof disk.history && (length == 0 || disk.history[length - 1] != letter)) {
    disk.history[length] = letter;
  }
  const bool now = disk.armed && disk.call == call && disk.passes-- == 0;
  disk.struck |= now;
  pthread_mutex_unlock(&lock);
  if (now) errno = disk.error;
  return now;
}

/* Files in memory have no name, and are not the disk's. */
static bool on_disk(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && status.st_nlink > 0;
}

static bool interrupts(size_t *count) {
  if (!disk.stutters) return false;
  *count -= *count % 4096 ? *count / 3 : *count / 3 / 4096 * 4096; /* as O_DIRECT needs */
  errno = EINTR;
  return disk.stutter_count++ % 2;
}

static bool refuses(int descriptor) {
  if (!disk.refuses_uncached || !(fcntl(descriptor, F_GETFL) & O_DIRECT)) return false;
  disk.refusals++;
  errno = EINVAL;
  return true;
}

bool disk_strikes(disk_call call) { return strikes(call, 0); }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
INTERPOSED ssize_t pwrite(int descriptor, const void *data, size_t count, off_t offset) {
  if (refuses(descriptor)) return -1;
  disk.readable_writes += on_disk(descriptor) && (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR;
  if (on_disk(descriptor) && (strikes(DISK_WRITE, 'w') || interrupts(&count))) return -1;
  return syscall(SYS_pwrite64, descriptor, data, count, offset);
}

INTERPOSED ssize_t pread(int descriptor, void *data, size_t count, off_t offset) {
  if (on_disk(descriptor) && (strikes(DISK_READ, 0) || interrupts(&count))) return -1;
  return count_read(syscall(SYS_pread64, descriptor, data, count, offset));
}

INTERPOSED ssize_t preadv(int descriptor, const struct iovec *parts, int count, off_t offset) {
  struct iovec first = parts[0];
  if (refuses(descriptor)) return -1;
  if (on_disk(descriptor) && (strikes(DISK_READ, 0) || interrupts(&first.iov_len))) return -1;
  return count_read(disk.stutters ? preadv2(descriptor, &first, 1, offset, 0)
                                  : preadv2(descriptor, parts, count, offset, 0));
}

/* Nothing here outlives the test, so it does not wait for the disk. */
INTERPOSED int fsync(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return -1;
  return strikes(DISK_FSYNC, S_ISDIR(status.st_mode) ? 'd' : 'f') ? -1 : 0;
}

INTERPOSED int rename(const char *from, const char *to) {
  return strikes(DISK_RENAME, 'r') ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

INTERPOSED int ftruncate(int descriptor, off_t bytes) {
  if (on_disk(descriptor) && strikes(DISK_RESIZE, 0)) return -1;
  return (int)syscall(SYS_ftruncate, descriptor, bytes);
}

INTERPOSED int fallocate(int descriptor, int mode, off_t offset, off_t bytes) {
  if (on_disk(descriptor) && strikes(DISK_RESIZE, 0)) return -1;
  return (int)syscall(SYS_fallocate, descriptor, mode, offset, bytes);
}

INTERPOSED int flock(int descriptor, int operation) {
  errno = (descriptor + operation) % 2 ? ENOLCK : ENOSYS;
  return -1;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
