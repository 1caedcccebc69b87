/* Entries that share rounds, and the schedule that a state keeps from one save to the next. */
#include <stdio.h>
#include <string.h>

#include "io/state/state.h"

/* This comes last, since the library's headers use the names of its variables. */
#include "io/files.h"

static tess_comm_link real_link;
static int64_t collectives;

static void counted_barrier(tess_comm *comm) {
  collectives++;
  real_link.barrier(comm);
}

static void counted_all_gather(tess_comm *comm, const void *mine, void *all, int bytes) {
  collectives++;
  real_link.all_gather(comm, mine, all, bytes);
}

static void counted_broadcast(tess_comm *comm, void *data, int64_t bytes, int root) {
  collectives++;
  real_link.broadcast(comm, data, bytes, root);
}

static void counted_all_reduce(tess_comm *comm, int64_t *values, int64_t count,
                               tess_reduction reduction) {
  collectives++;
  real_link.all_reduce(comm, values, count, reduction);
}

typedef struct counts {
  int64_t collectives, moves;
} counts;

static counts count_in(tess_state *state, bool restores) {
  tess_comm_link *link = ctx->comm->link;
  const char *path = path_of("many.h5");
  const int64_t moves = counters_now().moves;
  real_link = *link;
  link->barrier = counted_barrier;
  link->all_gather = counted_all_gather;
  link->broadcast = counted_broadcast;
  link->all_reduce = counted_all_reduce;
  collectives = 0;
  const tess_status status =
      restores ? tess_restore(state, path, NULL) : tess_save(state, path, NULL);
  *link = real_link;
  assert_ok(status);
  return (counts){collectives, counters_now().moves - moves};
}

/* A few arrays of several dtypes and shardings, each saved many times. */
enum { ARRAYS = 7 };

static tess_array *small_array(int index, uint64_t seed) {
  static const tess_dtype dtypes[] = {TESS_U8, TESS_F64, TESS_BF16};
  return patterned(dtypes[index % 3], TESS_SHAPE(5 + index, 7), seed,
                   tess_sharding_split(ctx, index % 2));
}

static tess_state *small_state(int count, tess_array **arrays) {
  tess_state *state = tess_state_create(ctx);
  for (int i = 0; i < count; i++) {
    char name[32];
    snprintf(name, sizeof name, "layers/%d", i);
    assert_ok(tess_state_add(state, name, tess_detach(arrays[i % ARRAYS])));
  }
  return state;
}

TEST(ten_thousand_small_arrays_take_no_more_collectives_or_moves_than_twenty) {
  tess_array *saved[ARRAYS];
  tess_array *others[ARRAYS];
  for (int i = 0; i < ARRAYS; i++) saved[i] = small_array(i, i), others[i] = small_array(i, 99);
  const int sizes[] = {20, 10000};
  counts found[2][3];
  for (int size = 0; size < 2; size++) {
    tess_state *state = small_state(sizes[size], saved);
    tess_state *target = small_state(sizes[size], others);
    found[size][0] = count_in(state, false);
    found[size][1] = count_in(state, false);
    found[size][2] = count_in(target, true);
    for (int i = 0; i < sizes[size]; i += 1 + i / 20)
      assert_patterned(target->members[i].array, i % ARRAYS);
  }
  for (int call = 0; call < 3; call++) {
    assert_int_equal(found[1][call].collectives, found[0][call].collectives);
    assert_int_equal(found[1][call].moves, 1);
  }
}

static void assert_saves(tess_state *state, const tess_save_options *options, uint64_t seed) {
  assert_ok(tess_save(state, path_of("kept.h5"), options));
  assert_patterned(tess_load(ctx, path_of("kept.h5"), "w", tess_sharding_split(ctx, 0)), seed);
}

TEST(a_kept_schedule_saves_the_values_of_the_moment) {
  const tess_shape shape = TESS_SHAPE(700, 1001);
  const tess_sharding *columns = tess_sharding_split(ctx, 1);
  tess_array *array = patterned(TESS_F32, shape, 1, columns);
  tess_state *state = state_of("w", array, NULL);
  assert_saves(state, NULL, 1);
  const struct tess_schedule *first = state->save_schedule;
  tess_array *sharer = tess_detach(array); /* so that the write has to take a new buffer */
  assert_ok(tess_reshard_into(array, patterned(TESS_F32, shape, 2, columns)));
  assert_saves(state, NULL, 2);
  assert_ptr_equal(state->save_schedule, first);
  assert_patterned(sharer, 1);
}

TEST(a_state_or_options_that_change_get_a_new_schedule_and_new_records) {
  char text[8192] = "short";
  tess_state *state = state_of(
      "w", patterned(TESS_F32, TESS_SHAPE(700, 1001), 1, tess_sharding_split(ctx, 1)), NULL);
  assert_ok(tess_state_add_string(state, "text", text, sizeof text));
  assert_saves(state, NULL, 1);
  memset(text, 'x', 5000);
  assert_saves(state, NULL, 1);
  assert_ok(tess_state_add(state, "a",
                           patterned(TESS_I8, TESS_SHAPE(3, MIB), 2, tess_sharding_split(ctx, 0))));
  assert_saves(state, NULL, 1);
  assert_saves(state, TESS_OPTIONS(tess_save_options, .note = "again"), 1);
  assert_string_equal(report_of(path_of("kept.h5")).note, "again");
  assert_saves(state, TESS_OPTIONS(tess_save_options, .channels = 1), 1);
  assert_int_equal(report_of(path_of("kept.h5")).channel_count, 1);
  text[0] = '\0';
  assert_ok(
      tess_restore(state, path_of("kept.h5"), TESS_OPTIONS(tess_restore_options, .exact = 1)));
  assert_int_equal(strlen(text), 5000);
}

SUITE_MAIN
