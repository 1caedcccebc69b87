/* Reads and writes that continue until they are whole. They may run in any thread. */
#ifndef TESS_IO_STORAGE_DISK_H
#define TESS_IO_STORAGE_DISK_H

#include <sys/stat.h>
#include <unistd.h>

#include "io/manifest/manifest.h"

/* `TESS_AUTO_CLOSE int descriptor = open(...);` for one whose closing cannot lose data. */
static inline void tess_close_auto(const int *descriptor) {
  if (*descriptor >= 0) close(*descriptor);
}
#define TESS_AUTO_CLOSE __attribute__((cleanup(tess_close_auto)))

/* TESS_ERROR_IO, as "action: what errno says". */
tess_status tess_fail_errno(const char *action);

/* Opens a file to read, from a folder or AT_FDCWD. After a failure the descriptor is -1. */
tess_status tess_disk_open(int folder, const char *path, int *descriptor, struct stat *about);

static inline bool tess_is_same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A file that ends too soon is TESS_ERROR_DAMAGED. */
tess_status tess_disk_read(int descriptor, void *data, int64_t bytes, int64_t offset);
tess_status tess_disk_write(int descriptor, const void *data, int64_t bytes, int64_t offset);

/* Reserves the file's blocks, on a file system that can. */
tess_status tess_disk_reserve(int descriptor, int64_t bytes);

/* Whether chunks pass through the system's page cache. */
typedef enum tess_cache { TESS_CACHE_AUTO, TESS_CACHE_USE, TESS_CACHE_BYPASS } tess_cache;
tess_status tess_cache_setting(const char *given, tess_cache *cache);

/* A second descriptor for the file that goes past the cache; or -1 if the cache is to be used. */
tess_status tess_disk_bypass(int descriptor, tess_cache cache, int *uncached);

/* Waiting for the disk costs a short request more than the cache does. */
enum { TESS_LEAST_UNCACHED = 128 << 10 };

typedef struct tess_access {
  int descriptor, uncached;
  int64_t bytes, offset;
} tess_access;

static inline bool tess_access_bypasses(const tess_access *access) {
  return access->uncached >= 0 && access->bytes >= TESS_LEAST_UNCACHED;
}

/* Each goes past the cache as far as it can. Such a write takes whole lines only, and memory that
 * the disk cannot take goes through `bounce`, a chunk's room that begins on a line. */
tess_status tess_disk_fetch(const tess_access *access, char *data);
tess_status tess_disk_store(const tess_access *access, char *bounce, const char *data);

/* Refuses a file larger than the process may write, since trying would raise a signal. */
tess_status tess_check_size_limit(int64_t bytes);

#endif
