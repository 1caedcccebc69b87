/* Reads and writes that carry on until they are whole. They may run in any thread. */
#ifndef TESS_IO_DISK_H
#define TESS_IO_DISK_H

#include <tessera/core.h>
#include <unistd.h>

/* `TESS_AUTO_CLOSE int descriptor = open(...);` for one whose closing cannot lose data. */
static inline void tess_close_auto(const int *descriptor) {
  if (*descriptor >= 0) close(*descriptor);
}
#define TESS_AUTO_CLOSE __attribute__((cleanup(tess_close_auto)))

/* TESS_ERROR_IO, as "action: what errno says". */
tess_status tess_fail_errno(const char *action);

/* A file that ends too soon is TESS_ERROR_DAMAGED. */
tess_status tess_disk_read(int descriptor, void *data, int64_t bytes, int64_t offset);
tess_status tess_disk_write(int descriptor, const void *data, int64_t bytes, int64_t offset);

/* Refuses a file larger than the process may write, since trying would raise a signal. */
tess_status tess_check_size_limit(int64_t bytes);

#endif
