/* The scratch folder, patterned arrays, and harm to files. */
#include "io/files.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/formats/format.h"

static char folder[PATH_MAX / 2];

static void remove_folder(void) {
  glob_t found;
  if (glob(path_of("*"), 0, NULL, &found) == 0) {
    for (size_t i = 0; i < found.gl_pathc; i++) remove(found.gl_pathv[i]);
  }
  globfree(&found);
  rmdir(folder);
}

const char *path_of(const char *name) {
  static char paths[16][PATH_MAX];
  static int next;
  if (!*folder) {
    snprintf(folder, sizeof folder, "%s/tessera io é XXXXXX", getenv("TMPDIR") ?: "/tmp");
    if (rank == 0) CHECK(mkdtemp(folder) && atexit(remove_folder) == 0, "cannot make %s", folder);
    tess_comm_broadcast(ctx->comm, folder, sizeof folder, 0);
  }
  char *path = paths[next++ % TESS_COUNT(paths)];
  snprintf(path, PATH_MAX, "%s/%s", folder, name);
  return path;
}

int count_files(const char *pattern) {
  assert_ok(tess_barrier(ctx));
  glob_t found;
  const int count = glob(path_of(pattern), 0, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
  globfree(&found);
  assert_ok(tess_barrier(ctx));
  return count;
}

void need_uncached_files(void) {
  write_file(path_of("probe"), "", 0);
  const int descriptor = open(path_of("probe"), O_RDONLY | O_DIRECT);
  if (descriptor < 0) skip();
  close(descriptor);
}

void *pattern_of(tess_dtype dtype, int64_t count, uint64_t seed) {
  const int64_t words = count * tess_dtype_size(dtype) / 8 + 1;
  uint64_t *values = TESS_NEW(uint64_t, words);
  const uint64_t mask = dtype == TESS_BOOL ? UINT64_C(0x0101010101010101) : UINT64_MAX;
  for (int64_t i = 0; i < words; i++) values[i] = draw_bits(&seed) & mask;
  return values;
}

tess_array *patterned(tess_dtype dtype, tess_shape shape, uint64_t seed,
                      const tess_sharding *sharding) {
  TESS_AUTO_FREE void *values = pattern_of(dtype, tess_shape_count(shape), seed);
  tess_array *array = tess_from_host(ctx, dtype, shape, values, sharding);
  assert_made(array);
  return array;
}

void assert_patterned(tess_array *array, uint64_t seed) {
  assert_made(array);
  const int64_t count = tess_shape_count(tess_array_shape(array));
  const int64_t bytes = count * tess_dtype_size(tess_array_dtype(array));
  TESS_AUTO_FREE void *expected = pattern_of(tess_array_dtype(array), count, seed);
  TESS_AUTO_FREE char *actual = TESS_NEW(char, bytes);
  assert_ok(tess_to_host(array, actual, bytes));
  CHECK(memcmp(actual, expected, bytes) == 0, "wrong values in %s",
        tess_sharding_text(tess_array_sharding(array)));
}

tess_state *state_of(const char *name, ...) {
  tess_state *state = tess_state_create(ctx);
  va_list rest;
  va_start(rest, name);
  for (; name; name = va_arg(rest, const char *)) {
    assert_ok(tess_state_add(state, name, va_arg(rest, tess_array *)));
  }
  va_end(rest);
  return state;
}

tess_file_report report_of(const char *path) {
  tess_file_report report = {.size = sizeof report};
  assert_ok(tess_file_read_report(tess_file_open(ctx, path, NULL), &report));
  return report;
}

int64_t offset_of(const char *path, const char *name) {
  const tess_file *file = tess_file_open(ctx, path, NULL);
  const int64_t index = tess_file_find(file, name);
  CHECK(index >= 0, "%s", tess_last_error());
  return file->manifest.entries[index].offset;
}

void flip_bit(const char *path, int64_t offset, int bit) {
  assert_ok(tess_barrier(ctx));
  if (rank == 0) {
    const int descriptor = open(path, O_RDWR);
    unsigned char byte = 0;
    CHECK(pread(descriptor, &byte, 1, offset) == 1, "cannot read %s", path);
    byte ^= 1U << bit;
    CHECK(pwrite(descriptor, &byte, 1, offset) == 1 && close(descriptor) == 0, "%s", path);
  }
  assert_ok(tess_barrier(ctx));
}

void cut_file(const char *path, int64_t bytes) {
  assert_ok(tess_barrier(ctx));
  if (rank == 0) CHECK(truncate(path, bytes) == 0, "cannot cut %s", path);
  assert_ok(tess_barrier(ctx));
}

void write_file(const char *path, const void *data, int64_t bytes) {
  assert_ok(tess_barrier(ctx));
  if (rank == 0) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, 1, bytes, file) == (size_t)bytes && fclose(file) == 0, "%s", path);
  }
  assert_ok(tess_barrier(ctx));
}

char *read_file(const char *path, int64_t *bytes) {
  struct stat status;
  FILE *file = fopen(path, "rb");
  CHECK(file && fstat(fileno(file), &status) == 0, "cannot open %s", path);
  *bytes = status.st_size;
  char *data = TESS_NEW(char, *bytes);
  CHECK(fread(data, 1, *bytes, file) == (size_t)*bytes && fclose(file) == 0, "%s", path);
  return data;
}

static tess_context *whole_job;

bool shrink_job(int count) {
  path_of("");
  whole_job = ctx;
  tess_context *part = open_first_ranks(count);
  if (rank >= count) return false;
  assert_made(part);
  ctx = part;
  ranks = count;
  return true;
}

void regrow_job(void) {
  if (ctx != whole_job) assert_ok(tess_finalize(ctx));
  ctx = whole_job;
  ranks = tess_rank_count(ctx);
  assert_ok(tess_barrier(ctx));
}

static int real_stderr;

void capture_warnings(void) {
  const int capture = memfd_create("warnings", 0);
  real_stderr = dup(STDERR_FILENO);
  assert_int_equal(dup2(capture, STDERR_FILENO), STDERR_FILENO);
  close(capture);
}

const char *captured_warnings(void) {
  static char text[1 << 15];
  const ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
  dup2(real_stderr, STDERR_FILENO);
  close(real_stderr);
  text[length > 0 ? length : 0] = '\0';
  return text;
}
