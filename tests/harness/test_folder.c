/* A temporary folder that all ranks of a suite share. */
#include "harness/test_folder.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char folder[PATH_MAX / 2];

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
  (void)about, (void)kind, (void)walk;
  return remove(path);
}

__attribute__((destructor)) static void remove_folder(void) {
  if (rank == 0 && *folder) nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *new_folder(void) {
  assert_ok(tess_barrier(ctx));
  remove_folder();
  snprintf(folder, sizeof folder, "%s/tessera tést XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
  if (rank == 0) assert_non_null(mkdtemp(folder));
  tess_array *name =
      tess_from_host(ctx, TESS_U8, TESS_SHAPE(sizeof folder), folder, tess_sharding_single(ctx, 0));
  assert_ok(tess_to_host(name, folder, sizeof folder));
  return folder;
}

const char *in_folder(const char *name) {
  static char paths[4][PATH_MAX];
  static unsigned next;
  char *path = paths[next++ % 4];
  snprintf(path, PATH_MAX, "%s/%s", folder, name);
  return path;
}

const char *put_file(const char *name, const void *bytes, size_t count) {
  const char *path = in_folder(name);
  assert_ok(tess_barrier(ctx));
  if (rank == 0) {
    FILE *file = fopen(path, "w");
    CHECK(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0, "%s", path);
  }
  assert_ok(tess_barrier(ctx));
  return path;
}

const char *folder_listing(void) {
  static char listing[4096];
  assert_ok(tess_barrier(ctx));
  struct dirent **entries;
  const int count = scandir(folder, &entries, NULL, alphasort);
  CHECK(count >= 0, "cannot list %s", folder);
  *listing = '\0';
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    const size_t length = strlen(listing);
    if (name[strspn(name, ".")]) snprintf(listing + length, sizeof listing - length, "%s ", name);
    free(entries[i]);
  }
  free(entries);
  assert_ok(tess_barrier(ctx));
  return listing;
}
