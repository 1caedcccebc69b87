/* A folder under TMPDIR for the files that a target writes. It goes when the program ends. */
#ifndef TESS_TESTS_FUZZ_SCRATCH_H
#define TESS_TESTS_FUZZ_SCRATCH_H

#include <ftw.h>
#include <limits.h>

#include "fuzz/target.h"

typedef struct scratch_path {
  char text[PATH_MAX];
} scratch_path;

static char scratch_name[PATH_MAX / 2];

static inline int remove_one(const char *path, const struct stat *about, int kind, struct FTW *at) {
  (void)about, (void)kind, (void)at;
  return remove(path);
}

static inline void remove_scratch(void) { nftw(scratch_name, remove_one, 8, FTW_DEPTH | FTW_PHYS); }

static inline char *scratch_folder(void) {
  if (*scratch_name) return scratch_name;
  snprintf(scratch_name, sizeof scratch_name, "%s/tessera-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
  FUZZ_REQUIRE(mkdtemp(scratch_name) && atexit(remove_scratch) == 0);
  return scratch_name;
}

static inline scratch_path path_of(const char *name) {
  scratch_path path;
  snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder(), name);
  return path;
}

static inline void write_scratch(const char *name, const void *data, size_t size) {
  FILE *file = fopen(path_of(name).text, "wb");
  FUZZ_REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

#endif
