/* Checkpoints of 16 square matrices, beside the raw disk: each rank writes or reads its share of as
 * many bytes, in one file. A save ends with fsync, and a restore starts with nothing cached. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/cases.h"

enum { ARRAYS = 16, LINE = 4096, TRANSFER_BYTES = 32 << 20 };
static const double SECONDS_BETWEEN_POLLS = 0.02;

typedef struct store {
  tess_context *ctx;
  tess_shape shape;
  tess_sharding *sharding;
  tess_state *state;
  tess_array *arrays[ARRAYS];
  char *share, *copy; /* this rank's raw bytes, and room for them again */
  int64_t share_bytes;
  bool has_direct; /* the file system takes O_DIRECT */
  char folder[PATH_MAX], checkpoint[PATH_MAX + 16], raw[PATH_MAX + 16];
} store;

static tess_status fail_on(const char *path) {
  return tess_fail(TESS_ERROR_IO, "cannot use %s: %s", path, strerror(errno));
}

static tess_array *values_of(const store *s, int index) {
  return tess_random_uniform(s->ctx, TESS_F32, s->shape, (uint64_t)index, s->sharding);
}

static tess_status transfer_raw(store *s, bool writes, int flags) {
  const int file = open(s->raw, O_RDWR | O_CREAT | O_CLOEXEC | flags, 0600);
  bool sound = file >= 0;
  for (int64_t at = 0; sound && at < s->share_bytes;) {
    const size_t bytes =
        s->share_bytes - at < TRANSFER_BYTES ? s->share_bytes - at : TRANSFER_BYTES;
    const off_t place = tess_rank(s->ctx) * s->share_bytes + at;
    errno = EIO;
    const ssize_t done = writes ? pwrite(file, s->share + at, bytes, place)
                                : pread(file, s->copy + at, bytes, place);
    sound = done > 0;
    at += done;
  }
  const tess_status status = sound && (!writes || fsync(file) == 0) ? TESS_OK : fail_on(s->raw);
  if (file >= 0) close(file);
  return status;
}

static tess_status write_raw(void *work) { return transfer_raw(work, true, 0); }
static tess_status read_raw(void *work) { return transfer_raw(work, false, 0); }
static tess_status write_direct(void *work) { return transfer_raw(work, true, O_DIRECT); }
static tess_status read_direct(void *work) { return transfer_raw(work, false, O_DIRECT); }

static tess_status check_copy(void *work) {
  store *s = work;
  const bool right = memcmp(s->copy, s->share, (size_t)s->share_bytes) == 0;
  memset(s->copy, 0, (size_t)s->share_bytes);
  return right ? TESS_OK : tess_fail(TESS_ERROR_DAMAGED, "other bytes came back");
}

static tess_status check_raw_file(void *work) {
  TESS_TRY(read_raw(work));
  return check_copy(work);
}

static tess_status copy_share(void *work) {
  store *s = work;
  memcpy(s->copy, s->share, (size_t)s->share_bytes);
  return TESS_OK;
}

static tess_status save(void *work) {
  store *s = work;
  return tess_save(s->state, s->checkpoint, NULL);
}

static tess_status restore(void *work) {
  store *s = work;
  return tess_restore(s->state, s->checkpoint, NULL);
}

/* All that a training loop loses: the call, the next write to each array, and the polls. */
static tess_status save_in_background(void *work) {
  store *s = work;
  TESS_TRY(tess_save_begin(s->state, s->checkpoint, NULL));
  tess_tile tile;
  for (int i = 0; i < ARRAYS; i++) TESS_TRY(tess_array_tile_mutable(s->arrays[i], &tile));
  for (bool done = false; !done;) {
    bench_pause(SECONDS_BETWEEN_POLLS);
    TESS_TRY(tess_save_poll(s->state, &done));
  }
  return TESS_OK;
}

static tess_status clear_arrays(store *s) {
  const tess_scope scope = tess_scope_open(s->ctx);
  tess_array *zeros = tess_zeros(s->ctx, TESS_F32, s->shape, s->sharding);
  tess_status status = TESS_OK;
  for (int i = 0; i < ARRAYS && status == TESS_OK; i++) {
    status = tess_reshard_into(s->arrays[i], zeros);
  }
  tess_scope_close(scope);
  return status;
}

static tess_status check_arrays(void *work) {
  store *s = work;
  tess_status status = TESS_OK;
  for (int i = 0; i < ARRAYS && status == TESS_OK; i++) {
    const tess_scope scope = tess_scope_open(s->ctx);
    status = bench_expect_equal(s->arrays[i], values_of(s, i));
    tess_scope_close(scope);
  }
  return status;
}

static tess_status check_checkpoint(void *work) {
  TESS_TRY(clear_arrays(work));
  TESS_TRY(restore(work));
  return check_arrays(work);
}

/* Freeing a file's blocks is put on the disk too, so that the next contender does not pay for it.
 */
static tess_status remove_files(void *work) {
  store *s = work;
  if (tess_rank(s->ctx) != 0) return TESS_OK;
  unlink(s->checkpoint);
  unlink(s->raw);
  const int folder = open(s->folder, O_RDONLY | O_CLOEXEC);
  if (folder < 0) return fail_on(s->folder);
  fsync(folder);
  close(folder);
  return TESS_OK;
}

static tess_status drop_cached_pages(void *work) {
  store *s = work;
  const char *paths[] = {s->checkpoint, s->raw};
  for (int i = 0; i < 2; i++) {
    const int file = open(paths[i], O_RDONLY | O_CLOEXEC);
    if (file < 0) return fail_on(paths[i]);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
  }
  return TESS_OK;
}

static tess_status make_folder(store *s, const char *parent) {
  tess_status mine = TESS_OK;
  snprintf(s->folder, sizeof s->folder, "%s/tessera-bench-XXXXXX", parent);
  if (tess_rank(s->ctx) == 0 && !mkdtemp(s->folder)) mine = fail_on(parent);
  TESS_TRY(tess_agree(s->ctx, mine));
  MPI_Bcast(s->folder, sizeof s->folder, MPI_CHAR, 0, MPI_COMM_WORLD);
  snprintf(s->checkpoint, sizeof s->checkpoint, "%s/state.h5", s->folder);
  snprintf(s->raw, sizeof s->raw, "%s/raw", s->folder);
  return TESS_OK;
}

static tess_status fill(store *s, int64_t bytes) {
  s->state = tess_state_create(s->ctx);
  for (int i = 0; i < ARRAYS; i++) {
    s->arrays[i] = values_of(s, i);
    TESS_TRY(tess_state_add(s->state, (char[]){(char)('a' + i), '\0'}, s->arrays[i]));
  }
  s->share_bytes = (bytes / tess_rank_count(s->ctx) + LINE - 1) / LINE * LINE;
  s->share = bench_allocate(s->ctx, s->share_bytes);
  if (s->share) s->copy = bench_allocate(s->ctx, s->share_bytes);
  if (!s->copy) return tess_last_status();
  /* Bytes that no file system can compress. */
  uint64_t bits = (uint64_t)tess_rank(s->ctx);
  for (int64_t i = 0; i < s->share_bytes / 8; i++) {
    ((uint64_t *)s->share)[i] = bits = bits * UINT64_C(6364136223846793005) + 1;
  }
  const int probe = open(s->raw, O_RDWR | O_CREAT | O_CLOEXEC | O_DIRECT, 0600);
  s->has_direct = tess_agree(s->ctx, probe >= 0 ? TESS_OK : fail_on(s->raw)) == TESS_OK;
  if (probe >= 0) close(probe);
  return TESS_OK;
}

typedef enum activity { SAVING, RESTORING, STALLING } activity;

static tess_status measure_on(bench_session *session, bench_benchmark *benchmark, activity what) {
  static const bench_contender contenders[][3] = {
      [SAVING] = {{"Tessera", save, check_checkpoint, remove_files},
                  {"raw disk", write_raw, check_raw_file, remove_files},
                  {"raw disk, O_DIRECT", write_direct, check_raw_file, remove_files}},
      [RESTORING] = {{"Tessera", restore, check_arrays, drop_cached_pages},
                     {"raw disk", read_raw, check_copy, drop_cached_pages},
                     {"raw disk, O_DIRECT", read_direct, check_copy, drop_cached_pages}},
      [STALLING] = {{"Tessera", save_in_background, check_checkpoint, remove_files},
                    {"memcpy", copy_share, check_copy}}};
  store *s = benchmark->work;
  TESS_TRY(fill(s, benchmark->bytes));
  memcpy(benchmark->contenders, contenders[what],
         (s->has_direct ? 3 : 2) * sizeof(bench_contender));
  if (what == RESTORING) {
    TESS_TRY(save(s));
    TESS_TRY(tess_agree(s->ctx, write_raw(s)));
    TESS_TRY(clear_arrays(s));
  }
  return bench_run(session, benchmark);
}

static tess_status measure(bench_session *session, const char *name, int64_t bytes, int axis,
                           activity what) {
  const int64_t side = bench_side(bytes / ARRAYS);
  store s = {session->ctx, TESS_SHAPE(side, side), tess_sharding_split(session->ctx, axis)};
  bench_benchmark benchmark = {name, ARRAYS * side * side * (int64_t)sizeof(float), 1, &s};
  TESS_TRY(make_folder(&s, session->folder));
  const tess_status status = measure_on(session, &benchmark, what);
  free(s.share);
  free(s.copy);
  if (tess_rank(s.ctx) == 0 && remove_files(&s) == TESS_OK) rmdir(s.folder);
  return status;
}

tess_status bench_save_rows(bench_session *session, const char *name, int64_t bytes) {
  return measure(session, name, bytes, 0, SAVING);
}

tess_status bench_save_columns(bench_session *session, const char *name, int64_t bytes) {
  return measure(session, name, bytes, 1, SAVING);
}

tess_status bench_restore_rows(bench_session *session, const char *name, int64_t bytes) {
  return measure(session, name, bytes, 0, RESTORING);
}

tess_status bench_restore_columns(bench_session *session, const char *name, int64_t bytes) {
  return measure(session, name, bytes, 1, RESTORING);
}

tess_status bench_background_save(bench_session *session, const char *name, int64_t bytes) {
  return measure(session, name, bytes, 0, STALLING);
}
