/* Whole reads and writes. */
#include "io/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>

tess_status tess_fail_errno(const char *action) {
  char words[128];
  return tess_fail(TESS_ERROR_IO, "%s: %s", action, strerror_r(errno, words, sizeof words));
}

tess_status tess_disk_read(int descriptor, void *data, int64_t bytes, int64_t offset) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor, (char *)data + done, bytes - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return tess_fail_errno("a read failed");
    if (got == 0) {
      return tess_fail(TESS_ERROR_DAMAGED, "it is truncated: it ends before byte %" PRId64,
                       offset + bytes);
    }
    done += got;
  }
  return TESS_OK;
}

tess_status tess_disk_write(int descriptor, const void *data, int64_t bytes, int64_t offset) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t put = pwrite(descriptor, (const char *)data + done, bytes - done, offset + done);
    if (put < 0 && errno == EINTR) continue;
    if (put == 0) errno = ENOSPC;
    if (put <= 0) return tess_fail_errno("a write failed");
    done += put;
  }
  return TESS_OK;
}

tess_status tess_check_size_limit(int64_t bytes) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || (rlim_t)bytes <= limit.rlim_cur) return TESS_OK;
  return tess_fail(TESS_ERROR_IO,
                   "File too large: it may need %" PRId64 " bytes, and `ulimit -f` allows %" PRId64,
                   bytes, (int64_t)limit.rlim_cur);
}
