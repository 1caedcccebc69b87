/* Files that are opened without a context, and boxes of their entries. This program never starts
 * MPI. A context of one rank writes the files, and is gone before they are read. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <tessera/link.h>
#include <tessera/tessera.h>
#include <unistd.h>

#include "core/memory.h"
#include "harness/check.h"
#include "io/failing_disk.h"
#include "io/failing_memory.h"

#define BOX(...) TESS_OPTIONS(tess_file_box, __VA_ARGS__)
#define SHAPE_AT(...) ((const tess_shape[]){TESS_SHAPE(__VA_ARGS__)})
#define LIST(...) ((const int64_t[]){__VA_ARGS__})

/* Each element holds its own row-major position. A plane is 1.15 chunks. */
enum { PLANES = 5, ROWS = 301, COLUMNS = 1000, ELEMENTS = PLANES * ROWS * COLUMNS };
enum { MIB = 1 << 20, PER_CHUNK = MIB / 4, CHUNKS = ELEMENTS / PER_CHUNK + 1 };

static const char *const formats[] = {"checkpoint", "hdf5", "safetensors", "npy", "bincode"};
static char folder[PATH_MAX / 2];

static tess_context *open_context(void) {
  tess_context *ctx = tess_init_link(TESS_OPTIONS(tess_link, .rank_count = 1),
                                     TESS_OPTIONS(tess_init_options, .device = "cpu"));
  assert_made(ctx);
  return ctx;
}

static void save_positions(const char *name, const char *format, tess_shape shape) {
  TESS_AUTO_FREE int32_t *values = TESS_NEW(int32_t, ELEMENTS);
  for (int i = 0; i < ELEMENTS; i++) values[i] = i;
  TESS_AUTO_FREE char *path = tess_format("%s/%s", folder, name);
  tess_context *ctx = open_context();
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add(
      state, "array", tess_from_host(ctx, TESS_I32, shape, values, tess_sharding_single(ctx, 0))));
  assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .format = format)));
  assert_ok(tess_finalize(ctx));
}

static void remove_file(const char *name) {
  TESS_AUTO_FREE char *path = tess_format("%s/%s", folder, name);
  remove(path);
}

static void remove_folder(void) {
  for (int i = 0; i < COUNT(formats); i++) remove_file(formats[i]);
  remove_file("other");
  rmdir(folder);
}

static tess_file *open_as(const char *name, const char *format) {
  TESS_AUTO_FREE char *path = tess_format("%s/%s", folder, name);
  return tess_file_open_local(path, TESS_OPTIONS(tess_file_options, .format = format,
                                                 .dtype = TESS_I32, .ndim = 3, .cache = "use"));
}

static tess_file *open_format(const char *format) {
  if (!*folder) {
    snprintf(folder, sizeof folder, "%s/tessera local XXXXXX", getenv("TMPDIR") ?: "/tmp");
    CHECK(mkdtemp(folder) && atexit(remove_folder) == 0, "cannot make %s", folder);
    for (int i = 0; i < COUNT(formats); i++) {
      save_positions(formats[i], formats[i], TESS_SHAPE(PLANES, ROWS, COLUMNS));
    }
  }
  tess_file *file = open_as(format, format);
  assert_made(file);
  return file;
}

typedef struct drawn_box {
  tess_shape shape;
  int64_t origin[3], steps[3], strides[3];
  int64_t first, room; /* in memory: the place of the first element, and all that the box spans */
} drawn_box;

/* In memory the axes come in any order, some of them backwards and some with gaps. */
static drawn_box draw_box(uint64_t *seed) {
  const int64_t extents[] = {PLANES, ROWS, COLUMNS};
  drawn_box box = {.shape.ndim = 3, .room = 1};
  for (int axis = 0; axis < 3; axis++) {
    const bool whole = draw_below(seed, 2);
    box.origin[axis] = whole ? 0 : draw_below(seed, extents[axis]);
    box.steps[axis] = whole || draw_below(seed, 2) ? 1 : 1 + draw_below(seed, extents[axis]);
    const int64_t most = (extents[axis] - 1 - box.origin[axis]) / box.steps[axis] + 1;
    box.shape.dims[axis] = whole ? most : 1 + draw_below(seed, most);
  }
  const bool plain = draw_below(seed, 3) == 0;
  const int turn = plain ? 0 : (int)draw_below(seed, 3);
  for (int i = 2; i >= 0; i--) {
    const int axis = (i + turn) % 3;
    const bool backwards = !plain && draw_below(seed, 3) == 0;
    box.strides[axis] = backwards ? -box.room : box.room;
    if (backwards) box.first += box.room * (box.shape.dims[axis] - 1);
    box.room *= box.shape.dims[axis] + (plain ? 0 : draw_below(seed, 2));
  }
  return box;
}

/* Whether the box, and nothing beside it, is filled. Gives the bytes of the chunks that it is in.
 */
static bool reads_box(tess_file *file, const drawn_box *box, int64_t *needed) {
  TESS_AUTO_FREE int32_t *actual = TESS_NEW(int32_t, box->room);
  TESS_AUTO_FREE int32_t *expected = TESS_NEW(int32_t, box->room);
  memset(actual, -1, box->room * 4);
  memset(expected, -1, box->room * 4);
  bool touched[CHUNKS] = {0};
  const int64_t *dims = box->shape.dims;
  for (int64_t i = 0; i < dims[0] * dims[1] * dims[2]; i++) {
    const int64_t index[] = {i / dims[2] / dims[1], i / dims[2] % dims[1], i % dims[2]};
    int64_t position = 0;
    int64_t place = box->first;
    for (int axis = 0; axis < 3; axis++) {
      position *= axis == 1 ? ROWS : COLUMNS;
      position += box->origin[axis] + index[axis] * box->steps[axis];
      place += index[axis] * box->strides[axis];
    }
    expected[place] = (int32_t)position;
    touched[position / PER_CHUNK] = true;
  }
  *needed = 0;
  for (int chunk = 0; chunk < CHUNKS; chunk++) {
    if (touched[chunk]) *needed += chunk < CHUNKS - 1 ? MIB : ELEMENTS % PER_CHUNK * 4;
  }
  const tess_file_box *asked = BOX(&box->shape, box->origin, box->steps, box->strides);
  return tess_file_read_box(file, 0, asked, actual + box->first) == TESS_OK &&
         memcmp(actual, expected, box->room * 4) == 0;
}

TEST(any_box_is_read_into_any_strides_from_just_the_chunks_that_it_is_in) {
  for (int i = 0; i < COUNT(formats); i++) {
    tess_file *file = open_format(formats[i]);
    const bool reads_chunks = i == 0 || strcmp(formats[i], "safetensors") == 0;
    for (uint64_t round = 0; round < (i == 0 ? 120 : 15); round++) {
      const drawn_box box = draw_box(&(uint64_t){round + 1000 * (uint64_t)i});
      const int64_t before = disk_bytes_read();
      int64_t needed;
      CHECK(reads_box(file, &box, &needed), "%s, box %d: %s", formats[i], (int)round,
            tess_last_error());
      if (reads_chunks) assert_int_equal(disk_bytes_read() - before, needed);
    }
    tess_release(file);
  }
}

TEST(opening_reads_no_values_and_printing_reads_each_chunk_that_it_shows_once) {
  tess_release(open_format("checkpoint"));
  int64_t before = disk_bytes_read();
  tess_file *file = open_format("checkpoint");
  assert_in_range(disk_bytes_read() - before, 1, 32 << 10);
  char text[256] = "";
  FILE *stream = fmemopen(text, sizeof text, "w");
  before = disk_bytes_read();
  assert_ok(tess_file_print(file, 0, stream));
  assert_int_equal(disk_bytes_read() - before, MIB + ELEMENTS % PER_CHUNK * 4);
  fclose(stream);
  assert_non_null(strstr(text, "[0, 1, 2, ..., 1504997, 1504998, 1504999]  Array[5, 301, 1000]"));
  tess_release(file);
}

TEST(a_box_may_be_the_whole_entry_or_empty_or_cast) {
  tess_file *file = open_format("checkpoint");
  TESS_AUTO_FREE int32_t *all = TESS_NEW(int32_t, ELEMENTS);
  assert_ok(tess_file_read_box(file, 0, NULL, all));
  TESS_AUTO_FREE double *reals = TESS_NEW(double, ELEMENTS);
  assert_ok(tess_file_read_box(file, 0, BOX(.dtype = TESS_F64), reals));
  for (int i = 0; i < ELEMENTS; i++) CHECK(all[i] == i && reals[i] == i, "element %d", i);
  assert_ok(tess_file_read_box(file, 0, BOX(SHAPE_AT(0, 2, 2), LIST(PLANES, 0, 0)), NULL));
  assert_ok(tess_file_read_box(
      file, 0, BOX(SHAPE_AT(1, 1, 1), LIST(1, 2, 3), LIST(INT64_MAX, INT64_MAX, 1)), all));
  assert_int_equal(all[0], 303003);
  tess_release(file);

  save_positions("other", "checkpoint", TESS_SCALAR);
  file = open_as("other", NULL);
  assert_ok(tess_file_read_box(file, 0, NULL, all));
  assert_true(all[0] == 0 && all[1] == 1);
  tess_release(file);
}

TEST(a_box_outside_its_entry_is_refused) {
  tess_file *file = open_format("checkpoint");
  const tess_shape *two = SHAPE_AT(2, 2, 2);
  const struct {
    const tess_file_box *box;
    const char *words;
  } cases[] = {{BOX(SHAPE_AT(2, 2)), "\"array\", which is [5, 301, 1000]: the box [2, 2]"},
               {BOX(two, LIST(4, 0, 0)), "within axis 0"},
               {BOX(two, LIST(0, -1, 0)), "within axis 1"},
               {BOX(two, LIST(0, 0, INT64_MAX)), "within axis 2"},
               {BOX(two, NULL, LIST(1, 1, COLUMNS)), "within axis 2"},
               {BOX(two, NULL, LIST(1, INT64_MAX, 1)), "within axis 1"},
               {BOX(two, NULL, LIST(1, -1, 1)), "a negative stride"},
               {BOX(SHAPE_AT(2, -2, 2)), "cannot read a box"},
               {BOX(two, .dtype = (tess_dtype)99), "dtype"}}; /* NOLINT: it is meant to be none */
  int32_t values[8];
  for (int i = 0; i < COUNT(cases); i++) {
    assert_refused(tess_file_read_box(file, 0, cases[i].box, values) == TESS_ERROR_ARGUMENT,
                   cases[i].words);
  }
  assert_refused(tess_file_read_box(file, 0, BOX(two), NULL) != TESS_OK, "is NULL");
  assert_refused(tess_file_read_box(file, 1, NULL, values) != TESS_OK, "none numbered 1");
  tess_release(file);
}

TEST(damage_fails_only_the_boxes_that_meet_its_chunk) {
  tess_release(open_format("checkpoint"));
  save_positions("other", "checkpoint", TESS_SHAPE(PLANES, ROWS, COLUMNS));
  tess_file *file = open_as("other", NULL);
  assert_ok(tess_file_verify(file, NULL, NULL));
  TESS_AUTO_FREE char *path = tess_format("%s/other", folder);
  FILE *stream = fopen(path, "r+");
  CHECK(stream && fseek(stream, -1, SEEK_END) == 0 && fputc(1, stream) == 1, "%s", path);
  fclose(stream);
  int32_t values[PLANES];
  const tess_shape *column = SHAPE_AT(PLANES, 1, 1);
  assert_ok(tess_file_read_box(file, 0, BOX(column), values));
  assert_refused(
      tess_file_read_box(file, 0, BOX(column, LIST(0, 200, 0)), values) == TESS_ERROR_DAMAGED,
      "damaged between [4, 106, 720] and [4, 300, 999]");
  assert_refused(tess_file_verify(file, NULL, NULL) == TESS_ERROR_DAMAGED, "[4, 106, 720]");
  tess_release(file);
}

TEST(collective_calls_refuse_a_file_without_a_context) {
  tess_file *file = open_format("checkpoint");
  tess_context *ctx = open_context();
  const char *words = "opened without a context";
  assert_refused(tess_file_restore(file, tess_state_create(ctx), NULL) != TESS_OK, words);
  assert_refused(!tess_file_load(file, "array", tess_sharding_single(ctx, 0)), words);
  assert_refused(tess_file_save(file, "copy.h5", NULL) != TESS_OK, words);
  assert_ok(tess_keep(file));
  assert_ok(tess_finalize(ctx));
  assert_ok(tess_file_verify(file, NULL, NULL));
  tess_release(file);
  assert_refused(!open_as("absent", NULL), "absent");
  assert_int_equal(tess_last_status(), TESS_ERROR_NOT_FOUND);
  assert_refused(!tess_file_open_local(NULL, NULL), "NULL");
}

static int allocations_to_pass;

static bool has_passed_enough(const allocation *next) {
  (void)next;
  return allocations_to_pass-- == 0;
}

TEST(no_memory_while_opening_is_an_error_and_is_not_taken_for_damage) {
  if (!memory_can_fail()) skip();
  tess_release(open_format("checkpoint"));
  TESS_AUTO_FREE char *path = tess_format("%s/checkpoint", folder);
  int failures = 0;
  bool struck = true;
  for (int passes = 0; struck; passes++) {
    allocations_to_pass = passes;
    memory_fail(has_passed_enough);
    tess_file *file = tess_file_open_local(path, NULL);
    struck = memory_mend();
    CHECK(file || (struck && tess_last_status() == TESS_ERROR_MEMORY), "%s", tess_last_error());
    failures += !file;
    tess_release(file);
  }
  assert_true(failures > 20);
}

typedef struct reading_thread {
  pthread_t thread;
  const char *format;
  uint64_t seed;
  int failures;
} reading_thread;

static void *open_and_read(void *argument) {
  reading_thread *self = argument;
  for (int round = 0; round < 40; round++) {
    tess_file *file = open_as(self->format, self->format);
    const drawn_box box = {TESS_SHAPE(1, 2, 3),
                           {draw_below(&self->seed, PLANES), round, round},
                           {1, 1, 1},
                           {6, 3, 1},
                           .room = 6};
    int64_t needed;
    self->failures += !file || !reads_box(file, &box, &needed);
    tess_release(file);
  }
  return NULL;
}

TEST(threads_open_and_read_files_of_their_own_at_once) {
  tess_release(open_format("checkpoint"));
  reading_thread threads[8];
  for (int i = 0; i < COUNT(threads); i++) {
    threads[i] = (reading_thread){.format = i < 4 ? formats[i] : "hdf5", .seed = i};
    assert_int_equal(pthread_create(&threads[i].thread, NULL, open_and_read, &threads[i]), 0);
  }
  for (int i = 0; i < COUNT(threads); i++) pthread_join(threads[i].thread, NULL);
  for (int i = 0; i < COUNT(threads); i++) assert_int_equal(threads[i].failures, 0);
}

UNIT_MAIN
