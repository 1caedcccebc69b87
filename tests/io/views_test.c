/* A state that holds a view in place of its base, and one that holds the base under another shape.
 */
#include <string.h>
#include <sys/mman.h>

#include "array/provenance.h"
#include "io/files.h"

/* The first rank's warnings name that entry, or for NULL there are none. Other ranks are silent. */
static void assert_warned(tess_status status, const char *name) {
  const char *text = captured_warnings();
  assert_ok(status);
  if (rank == 0 && name) {
    CHECK(strstr(text, name) && !strstr(text, "\"other\""), "no warning of %s alone: %s", name,
          text);
  } else {
    CHECK(!*text, "a false alarm: %s", text);
  }
}

static void save_warns(tess_state *state, const char *name) {
  const char *path = path_of("views.h5");
  capture_warnings();
  assert_warned(tess_save(state, path, NULL), name);
}

static void restore_warns(tess_state *state, const char *name) {
  capture_warnings();
  assert_warned(tess_restore(state, path_of("views.h5"), NULL), name);
}

static void reading_warns(tess_array *array, const char *name) {
  capture_warnings();
  assert_warned(tess_status_of(tess_sum(array, TESS_ALL_AXES)), name);
}

static tess_array *ones(void) {
  return tess_full(ctx, TESS_F32, TESS_SHAPE(4, 6), 1, tess_sharding_split(ctx, 0));
}

static tess_optimizer *sgd_of(tess_array *parameter) {
  tess_optimizer *optimizer = tess_sgd_create(ctx, NULL);
  assert_ok(tess_optimizer_add(optimizer, "p", parameter, 0));
  return optimizer;
}

static void step_by_half(tess_optimizer *optimizer, tess_array *parameter) {
  assert_ok(tess_backward(tess_sum(parameter, TESS_ALL_AXES)));
  assert_ok(tess_optimizer_step(optimizer, 0.5));
}

/* The first few are views on any number of ranks, and the rest may be copies. */
enum { LAYOUT_VIEWS = 6, VIEWS = 9, DERIVATIONS = 11 };

static tess_array *derive(tess_array *base, int how) {
  const tess_scope scope = tess_scope_open(ctx);
  tess_array *made = NULL;
  switch (how) {
    case 0: made = tess_reshape(base, TESS_SHAPE(4, 2, 3)); break;
    case 1: made = tess_reshape(base, TESS_SHAPE(3, 8)); break;
    case 2: made = tess_slice(base, 1, 1, 5, 2); break;
    case 3: made = tess_permute(base, TESS_AXES(1, 0)); break;
    case 4: made = tess_broadcast_to(base, TESS_SHAPE(2, 4, 6)); break;
    case 5:
      made = tess_slice(tess_permute(tess_reshape(base, TESS_SHAPE(24, 1)), TESS_AXES(1, 0)), 1, 0,
                        9, 1);
      break;
    case 6: made = tess_detach(base); break;
    case 7: made = tess_reshard(base, tess_array_sharding(base)); break;
    case 8: made = tess_cast(base, TESS_F32); break;
    case 9: made = tess_cast(base, TESS_BF16); break;
    default: made = tess_reshard(base, tess_sharding_replicated(ctx)); break;
  }
  assert_made(made);
  return tess_scope_yield(scope, made);
}

TEST(saving_a_view_of_a_parameter_that_has_stepped_warns_once) {
  for (int how = 0; how < DERIVATIONS; how++) {
    tess_array *parameter = ones();
    tess_optimizer *optimizer = sgd_of(parameter);
    tess_array *view = derive(parameter, how);
    tess_state *state = state_of("view", view, "other", ones(), NULL);
    save_warns(state, NULL);
    step_by_half(optimizer, parameter);
    save_warns(state, "\"view\"");
    save_warns(state, NULL);
    assert_close(item_of(tess_min(view, TESS_ALL_AXES)), 1, 0);
    save_warns(state_of("view", derive(parameter, how), NULL), NULL);
  }
}

TEST(every_kind_of_write_to_a_base_counts_on_whichever_rank) {
  for (int write = 0; write < 3; write++) {
    tess_array *base = ones();
    tess_state *of_base = state_of("base", base, NULL);
    save_warns(of_base, NULL);
    tess_state *state = state_of("view", derive(base, 0), NULL);
    tess_tile tile;
    if (write == 0) assert_ok(tess_reshard_into(base, ones()));
    if (write == 1 && rank == ranks - 1) assert_ok(tess_array_tile_mutable(base, &tile));
    if (write == 2) restore_warns(of_base, NULL);
    capture_warnings();
    assert_warned(tess_save_begin(state, path_of("views.h5"), NULL), "\"view\"");
    assert_ok(tess_save_wait(state));
  }
}

TEST(restoring_into_a_view_of_a_parameter_warns) {
  for (int how = 0; how < DERIVATIONS; how++) {
    tess_array *parameter = ones();
    sgd_of(parameter);
    tess_state *state = state_of("view", derive(parameter, how), "other", ones(), NULL);
    save_warns(state, NULL);
    restore_warns(state, "\"view\"");
  }
}

TEST(restoring_into_a_view_of_another_array_warns_if_that_is_used_again) {
  for (int how = 0; how < VIEWS; how++) {
    tess_array *base = ones();
    tess_array *view = derive(base, how);
    tess_state *state = state_of("view", view, NULL);
    save_warns(state, NULL);
    restore_warns(state, NULL);
    reading_warns(view, NULL);
    reading_warns(base, "\"view\"");
    reading_warns(base, NULL);
  }
  tess_array *base = ones();
  tess_state *of_base = state_of("view", base, NULL);
  save_warns(of_base, NULL);
  restore_warns(state_of("view", tess_detach(base), NULL), NULL);
  restore_warns(of_base, NULL);
  reading_warns(base, NULL);
}

static tess_array *wrap(float *memory) {
  return tess_from_tile(ctx, TESS_F32, TESS_SHAPE(4, 6), memory, tess_sharding_split(ctx, 0),
                        TESS_OPTIONS(tess_tile_options, .wrap = 1));
}

TEST(a_view_of_wrapped_memory_warns_once_that_has_changed_and_in_any_restore) {
  for (int how = 0; how < LAYOUT_VIEWS; how++) {
    float memory[24] = {0};
    tess_array *wrapped = wrap(memory);
    tess_state *state = state_of("view", derive(wrapped, how), NULL);
    tess_release(wrapped);
    save_warns(state, NULL);
    if (rank == ranks - 1) memory[1] = 7;
    save_warns(state, "\"view\"");
    restore_warns(state, "\"view\"");
  }
}

TEST(wrapped_memory_may_be_freed_or_reused_once_it_has_been_copied) {
  float *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  tess_array *wrapped = wrap(memory);
  tess_array *copy = tess_reshard(wrapped, tess_sharding_split(ctx, 0));
  tess_state *state = state_of("copy", copy, "itself", tess_detach(wrapped), NULL);
  memory[0] = 1;
  save_warns(state, NULL);
  restore_warns(state, NULL);
  state = state_of("view", derive(wrapped, 2), NULL);
  assert_int_equal(mprotect(memory, 4096, PROT_NONE), 0);
  save_warns(state, NULL);
  munmap(memory, 4096);
}

TEST(a_parameter_that_began_as_a_view_raises_no_alarm) {
  for (int how = 0; how < DERIVATIONS; how++) {
    tess_array *first = ones();
    tess_optimizer *of_first = sgd_of(first);
    tess_array *parameter = derive(tess_detach(first), how);
    tess_optimizer *optimizer = sgd_of(parameter);
    tess_state *state = state_of("p", parameter, NULL);
    step_by_half(of_first, first);
    save_warns(state, NULL);
    restore_warns(state, NULL);
    step_by_half(optimizer, parameter);
    save_warns(state, NULL);
  }
}

TEST(snapshots_averages_and_refreshed_copies_raise_no_alarm) {
  tess_array *parameter = ones();
  tess_optimizer *optimizer = sgd_of(parameter);
  tess_array *average = tess_detach(parameter);
  tess_array *working = tess_cast(tess_detach(parameter), TESS_BF16);
  tess_state *state = state_of("p", parameter, "first", tess_detach(parameter), "average", average,
                               "working", working, "computed", tess_mul_scalar(parameter, 2), NULL);
  assert_ok(tess_state_add_with(state, "meant", derive(parameter, 3),
                                TESS_OPTIONS(tess_entry_options, .snapshot = 1)));
  step_by_half(optimizer, parameter);
  assert_ok(tess_reshard_into(average, tess_mul_scalar(tess_add(average, parameter), 0.5)));
  assert_ok(tess_reshard_into(working, tess_cast(parameter, TESS_BF16)));
  save_warns(state, NULL);
  restore_warns(state, NULL);
  reading_warns(parameter, NULL);
}

TEST(a_loop_of_views_keeps_no_record_of_the_released_ones) {
  tess_array *base = ones();
  tess_array *view = derive(base, 3);
  for (int i = 0; i < 1000; i++) {
    tess_array *next = derive(view, 3);
    tess_release(view);
    view = next;
  }
  int length = 0;
  for (const tess_provenance *link = view->provenance; link; link = link->base) length++;
  assert_in_range(length, 2, 3);
  assert_ok(tess_reshard_into(base, ones()));
  save_warns(state_of("view", view, NULL), "\"view\"");
}

static tess_state *state_as(tess_array *array, tess_dtype dtype, tess_shape shape) {
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add_with(state, "x", array,
                                TESS_OPTIONS(tess_entry_options, .dtype = dtype, .shape = &shape)));
  return state;
}

static void assert_counts_from(tess_array *array, double first) {
  tess_array *expected =
      tess_iota(ctx, TESS_F64, tess_array_shape(array), tess_sharding_split(ctx, 0));
  tess_array *difference = tess_sub(tess_cast(array, TESS_F64), expected);
  assert_close(item_of(tess_min(difference, TESS_ALL_AXES)), first, 0);
  assert_close(item_of(tess_max(difference, TESS_ALL_AXES)), first, 0);
}

/* The entry has several chunks, which end in the middle of the array's rows. */
TEST(an_array_is_saved_and_restored_under_another_shape_and_dtype) {
  const tess_shape in_memory = TESS_SHAPE(2, 150001), in_file = TESS_SHAPE(150001, 1, 2);
  const struct {
    tess_dtype memory, file;
    const char *name, *engine;
  } cases[] = {{TESS_F32, TESS_F64, "as.h5"},
               {TESS_F64, TESS_I32, "as.h5", has_mpi ? "mpio" : NULL},
               {TESS_F32, TESS_F32, "as.h5"},
               {TESS_I64, TESS_F32, "as.safetensors"}};
  for (int i = 0; i < COUNT(cases); i++) {
    const char *path = path_of(cases[i].name);
    tess_array *array = tess_iota(ctx, cases[i].memory, in_memory, tess_sharding_split(ctx, i % 2));
    tess_state *state = state_as(array, cases[i].file, in_file);
    assert_ok(tess_reshard_into(array, tess_add_scalar(array, 5)));
    assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .engine = cases[i].engine)));
    tess_array *saved = tess_load(ctx, path, "x", tess_sharding_split(ctx, 0));
    assert_int_equal(tess_array_dtype(saved), cases[i].file);
    assert_true(tess_shape_equal(tess_array_shape(saved), in_file));
    assert_counts_from(saved, 5);

    tess_array *target = tess_zeros(ctx, cases[i].memory, in_memory, tess_sharding_split(ctx, 1));
    assert_ok(tess_restore(state_as(target, cases[i].file, in_file), path, NULL));
    assert_counts_from(target, 5);
    assert_fails(tess_restore(state_as(target, TESS_BF16, in_memory), path, NULL),
                 TESS_ERROR_MISMATCH, "not bf16 [2, 150001]");
  }
}

TEST(an_array_under_two_dtypes_is_restored_from_its_own) {
  tess_array *array = tess_full(ctx, TESS_F32, TESS_SHAPE(5), 257, tess_sharding_split(ctx, 0));
  tess_state *state = state_as(array, TESS_BF16, TESS_SHAPE(5));
  assert_ok(tess_state_add(state, "y", array));
  save_warns(state, NULL);
  restore_warns(state, NULL);
  assert_close(item_of(tess_min(array, TESS_ALL_AXES)), 257, 0);
  tess_array *rounded = tess_load(ctx, path_of("views.h5"), "x", tess_sharding_split(ctx, 0));
  assert_close(item_of(tess_max(rounded, TESS_ALL_AXES)), 256, 0);
}

TEST(an_array_under_two_other_dtypes_is_restored_from_the_wider) {
  tess_array *array = tess_full(ctx, TESS_F64, TESS_SHAPE(5), 257, tess_sharding_split(ctx, 0));
  tess_state *state = state_as(array, TESS_BF16, TESS_SHAPE(5));
  assert_ok(
      tess_state_add_with(state, "y", array, TESS_OPTIONS(tess_entry_options, .dtype = TESS_F32)));
  save_warns(state, NULL);
  restore_warns(state, NULL);
  assert_close(item_of(tess_min(array, TESS_ALL_AXES)), 257, 0);
}

TEST(a_shape_of_other_elements_or_an_unknown_dtype_is_refused) {
  tess_state *state = tess_state_create(ctx);
  const tess_shape shape = TESS_SHAPE(5, 5);
  assert_fails(
      tess_state_add_with(state, "x", ones(), TESS_OPTIONS(tess_entry_options, .shape = &shape)),
      TESS_ERROR_ARGUMENT, "[4, 6] and [5, 5]");
  assert_fails(
      tess_state_add_with(state, "x", ones(), TESS_OPTIONS(tess_entry_options, .dtype = 1000)),
      TESS_ERROR_ARGUMENT, "cannot add \"x\"");
  assert_ok(tess_state_add(state, "x", ones()));
}

SUITE_MAIN
