/* Names, values, and the ways in which a state may or may not differ from a file. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "core/memory.h"
#include "io/files.h"

static tess_sharding *rows(void) { return tess_sharding_split(ctx, 0); }

static tess_array *small(uint64_t seed) {
  return patterned(TESS_F32, TESS_SHAPE(5, 3), seed, rows());
}

static const char *save_model(void) {
  const char *path = path_of("model.h5");
  tess_state *state = state_of("model/h/0/w", small(1), "model/h/1/w", small(2), "model/bias",
                               small(3), "modelled", small(4), NULL);
  assert_ok(tess_save(state, path, NULL));
  return path;
}

TEST(names_that_hdf5_cannot_hold_are_refused_when_added) {
  tess_state *state = state_of("a/b", small(1), NULL);
  const char *const cases[][2] = {{"", "empty"},
                                  {"/x", "at an end"},
                                  {"x/", "at an end"},
                                  {"x//y", "doubled"},
                                  {"x/./y", "for a part"},
                                  {"..", "for a part"},
                                  {"_tessera/x", "its records"},
                                  {"a/b", "is taken"},
                                  {"a", "taken by a group"},
                                  {"a/b/c/d", "needs a group \"a/b\""},
                                  {"caf\xe9", "not UTF-8"},
                                  {"\x1b[2J/", "\\x1b[2J"},
                                  {NULL, "NULL"}};
  for (int i = 0; i < TESS_COUNT(cases); i++) {
    assert_fails(tess_state_add(state, cases[i][0], small(1)), TESS_ERROR_ARGUMENT, cases[i][1]);
  }
  char name[TESS_MAX_NAME_BYTES + 2] = "";
  memset(name, 'n', TESS_MAX_NAME_BYTES + 1);
  assert_fails(tess_state_add(state, name, small(1)), TESS_ERROR_ARGUMENT, "1025 bytes");
  name[TESS_MAX_NAME_BYTES] = '\0';
  for (int i = 1; i <= TESS_MAX_NAME_DEPTH; i++) name[2 * i] = '/';
  assert_fails(tess_state_add(state, name, small(1)), TESS_ERROR_ARGUMENT, "more than 32 parts");
  name[2] = 'n';
  const char *const good[] = {name, "x", "a.b", "a/_tessera", "вес 1/重み", "a\n\"b\"", "a0/b"};
  for (int i = 0; i < TESS_COUNT(good); i++) assert_ok(tess_state_add(state, good[i], small(i)));
  assert_ok(tess_save(state, path_of("names.h5"), NULL));
  for (int i = 0; i < TESS_COUNT(good); i++) {
    assert_patterned(tess_load(ctx, path_of("names.h5"), good[i], rows()), i);
  }
}

typedef struct values {
  int64_t integer;
  double real;
  char text[16], empty[1];
} values;

static tess_state *state_of_values(values *held) {
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add_integer(state, "run/seed", &held->integer));
  assert_ok(tess_state_add_real(state, "run/rate", &held->real));
  assert_ok(tess_state_add_string(state, "run/name", held->text, sizeof held->text));
  assert_ok(tess_state_add_string(state, "run/note", held->empty, sizeof held->empty));
  return state;
}

TEST(values_and_the_step_are_read_without_the_arrays) {
  values saved = {INT64_MIN, -INFINITY, "naïve run", ""};
  tess_state *state = state_of_values(&saved);
  assert_ok(tess_state_add(state, "w", small(1)));
  assert_ok(tess_save(state, path_of("values.h5"), TESS_OPTIONS(tess_save_options, .step = 41)));
  values read = {1, 1, "something else", {'x'}};
  int64_t step = 0;
  assert_ok(tess_restore(state_of_values(&read), path_of("values.h5"),
                         TESS_OPTIONS(tess_restore_options, .step = &step)));
  assert_true(step == 41 && read.integer == INT64_MIN && read.real == -INFINITY);
  assert_string_equal(read.text, "naïve run");
  assert_string_equal(read.empty, "");
}

TEST(a_string_must_end_and_must_fit) {
  char text[4] = {'a', 'b', 'c', 'd'};
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add_string(state, "run/name", text, sizeof text));
  assert_fails(tess_save(state, path_of("endless.h5"), NULL), TESS_ERROR_ARGUMENT, "no NUL");
  values saved = {.text = "four"};
  assert_ok(tess_save(state_of_values(&saved), path_of("long.h5"), NULL));
  assert_fails(tess_restore(state, path_of("long.h5"), NULL), TESS_ERROR_MISMATCH,
               "a string [5] in the file, not a string within [4]");
}

TEST(a_mismatch_lists_every_fault_and_changes_nothing) {
  const char *path = save_model();
  tess_array *right = small(9);
  tess_state *state = state_of("model/h/0/w", right, "model/h/1/w",
                               tess_zeros(ctx, TESS_F32, TESS_SHAPE(3, 5), rows()), "model/bias",
                               tess_zeros(ctx, TESS_I32, TESS_SHAPE(5, 3), rows()), "gone",
                               small(1), "lost", small(1), NULL);
  int64_t step = -1;
  assert_fails(tess_restore(state, path, TESS_OPTIONS(tess_restore_options, .step = &step)),
               TESS_ERROR_MISMATCH, "\"model/h/1/w\" is f32 [5, 3] in the file, not f32 [3, 5]");
  assert_refused(true, "\"model/bias\" is f32 [5, 3] in the file, not i32 [5, 3]");
  assert_refused(true, "\"gone\" is missing");
  assert_refused(true, "\"lost\" is missing");
  assert_patterned(right, 9);
  assert_int_equal(step, -1);
}

TEST(more_faults_than_a_message_holds_are_counted) {
  tess_state *state = tess_state_create(ctx);
  int64_t value = 0;
  for (int i = 0; i < 1000; i++) {
    TESS_AUTO_FREE char *name = tess_format("absent/%d", i);
    assert_ok(tess_state_add_integer(state, name, &value));
  }
  assert_fails(tess_restore(state, save_model(), NULL), TESS_ERROR_MISMATCH, " more");
}

TEST(a_subset_restores_unless_the_file_must_match_exactly) {
  const char *path = save_model();
  tess_array *target = small(9);
  tess_state *state = state_of("model/h/0/w", target, NULL);
  assert_fails(tess_restore(state, path, TESS_OPTIONS(tess_restore_options, .exact = 1)),
               TESS_ERROR_MISMATCH, "\"model/h/1/w\" is in the file, and not in the state");
  assert_patterned(target, 9);
  assert_ok(tess_restore(state, path, NULL));
  assert_patterned(target, 1);
}

TEST(what_may_be_missing_is_left_as_it_is) {
  tess_array *old = small(8);
  tess_array *head = small(9);
  assert_ok(tess_restore(state_of("modelled", old, "head", head, NULL), save_model(),
                         TESS_OPTIONS(tess_restore_options, .allow_missing = 1)));
  assert_patterned(old, 4);
  assert_patterned(head, 9);
}

TEST(renames_apply_to_whole_parts_and_the_first_wins) {
  tess_array *targets[] = {small(9), small(9), small(9), small(9)};
  tess_state *state = state_of("net/0/w", targets[0], "net/last", targets[1], "bias", targets[2],
                               "netted", targets[3], NULL);
  const tess_rename renames[] = {
      {"net/last", "model/h/1/w"}, {"net", "model/h"}, {"netted", "modelled"}, {"", "model"}};
  assert_ok(tess_restore(
      state, save_model(),
      TESS_OPTIONS(tess_restore_options, .renames = renames, .rename_count = 4, .exact = 1)));
  for (int i = 0; i < 4; i++) assert_patterned(targets[i], i + 1);
}

TEST(a_cast_and_a_reshape_happen_only_when_asked_for) {
  enum { COUNT = 3 * 400001 };
  tess_array *source = tess_iota(ctx, TESS_I32, TESS_SHAPE(3, COUNT / 3), rows());
  assert_ok(tess_save(state_of("w", source, NULL), path_of("cast.h5"), NULL));
  tess_array *wide =
      tess_zeros(ctx, TESS_F64, TESS_SHAPE(COUNT / 3, 3), tess_sharding_split(ctx, 1));
  tess_state *state = state_of("w", wide, NULL);
  tess_restore_options options = {.size = sizeof options, .cast = 1};
  assert_fails(tess_restore(state, path_of("cast.h5"), &options), TESS_ERROR_MISMATCH,
               "[400001, 3]");
  options.reshape = 1;
  assert_ok(tess_restore(state, path_of("cast.h5"), &options));
  TESS_AUTO_FREE double *read = TESS_NEW(double, COUNT);
  assert_ok(tess_to_host(wide, read, COUNT * sizeof *read));
  for (int i = 0; i < COUNT; i++) CHECK(read[i] == i, "element %d is %g", i, read[i]);
}

TEST(one_array_under_two_names_is_saved_twice_and_restored_whole) {
  const tess_shape shape = TESS_SHAPE(700, 1000);
  tess_array *tied = patterned(TESS_F32, shape, 1, rows());
  tess_state *state = state_of("in", tied, "out", tied, NULL);
  assert_ok(tess_save(state, path_of("tied.h5"), NULL));
  assert_patterned(tess_load(ctx, path_of("tied.h5"), "out", rows()), 1);
  assert_ok(tess_restore(state, path_of("tied.h5"), NULL));
  assert_patterned(tied, 1);

  tess_array *other = patterned(TESS_F32, shape, 2, rows());
  assert_ok(tess_save(state_of("in", tied, "out", other, NULL), path_of("untied.h5"), NULL));
  assert_fails(tess_restore(state, path_of("untied.h5"), NULL), TESS_ERROR_MISMATCH,
               "\"in\" and \"out\" differ in the file, and are one array");
  assert_patterned(tied, 1);
}

TEST(paths_that_are_not_files_are_refused_and_left_alone) {
  tess_state *state = state_of("w", small(1), NULL);
  assert_fails(tess_restore(state, path_of("absent.h5"), NULL), TESS_ERROR_NOT_FOUND, "absent.h5");
  assert_fails(tess_save(state, path_of("absent/a.h5"), NULL), TESS_ERROR_IO, "No such file");
  assert_fails(tess_save(state, "", NULL), TESS_ERROR_ARGUMENT, "empty");
  if (rank == 0)
    assert_true(mkdir(path_of("dir"), 0700) == 0 && mkfifo(path_of("pipe"), 0600) == 0);
  assert_int_equal(count_files("dir"), 1);
  assert_fails(tess_restore(state, path_of("dir"), NULL), TESS_ERROR_IO, "a folder");
  assert_fails(tess_save(state, path_of("dir"), NULL), TESS_ERROR_IO, "a folder");
  assert_fails(tess_restore(state, path_of("pipe"), NULL), TESS_ERROR_IO, "a pipe");
  assert_fails(tess_save(state, path_of("pipe"), NULL), TESS_ERROR_IO, "a pipe");
  assert_refused(!tess_load(ctx, save_model(), "model", rows()), "has no \"model\"");
  assert_int_equal(count_files("*.partial"), 0);
}

TEST(a_private_file_stays_private) {
  const char *path = save_model();
  if (rank == 0) assert_int_equal(chmod(path, 0600), 0);
  struct stat status;
  assert_int_equal(stat(save_model(), &status), 0);
  assert_int_equal(status.st_mode & 0777, 0600);
}

TEST(wrong_settings_are_refused_on_every_rank) {
  tess_state *state = state_of("w", small(1), NULL);
  const char *path = path_of("never.h5");
  assert_fails(tess_save(state, path, TESS_OPTIONS(tess_save_options, .layout = "even")),
               TESS_ERROR_ARGUMENT, "balanced, owner");
  assert_fails(tess_save(state, path, TESS_OPTIONS(tess_save_options, .channels = -1)),
               TESS_ERROR_ARGUMENT, "-1");
  assert_fails(tess_save(state, path, TESS_OPTIONS(tess_save_options, .format = "zarr")),
               TESS_ERROR_ARGUMENT, "zarr");
  const char *const hints[] = {"cb_nodes", NULL};
  assert_fails(tess_save(state, path, TESS_OPTIONS(tess_save_options, .hints = hints)),
               TESS_ERROR_ARGUMENT, "cb_nodes");
  if (rank == ranks - 1) setenv("TESSERA_IO_ENGINE", "posix", 1);
  assert_fails(tess_save(state, path, NULL), TESS_ERROR_ARGUMENT, "TESSERA_IO_ENGINE");
  unsetenv("TESSERA_IO_ENGINE");
  assert_int_equal(count_files("never*"), 0);
}

TEST(only_a_save_s_own_names_count_as_partial) {
  assert_int_equal(tess_partial_stem("step-1.h5.0123abcd.partial"), strlen("step-1.h5"));
  const char *const others[] = {"step-1.h5",           ".0123abcd.partial",  "a.0123abcg.partial",
                                "a.0123abcd.partial~", "a-0123abcd.partial", ""};
  for (int i = 0; i < TESS_COUNT(others); i++) assert_int_equal(tess_partial_stem(others[i]), 0);
}

TEST(the_first_rename_that_fits_applies_whether_it_is_a_name_a_group_or_the_root) {
  int64_t saved[] = {1, 2, 3}, read = 0;
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add_integer(state, "one", &saved[0]));
  assert_ok(tess_state_add_integer(state, "two/c", &saved[1]));
  assert_ok(tess_state_add_integer(state, "three/a/b/c", &saved[2]));
  assert_ok(tess_save(state, path_of("order.h5"), NULL));
  state = tess_state_create(ctx);
  assert_ok(tess_state_add_integer(state, "a/b/c", &read));
  const tess_rename renames[] = {
      {"a/b/", "none"}, {"a/b/c", "one"}, {"a/b", "two"}, {"", "three"}, {"a/b/c", "one"}};
  for (int first = 0; first < 4; first++) {
    assert_ok(tess_restore(state, path_of("order.h5"),
                           TESS_OPTIONS(tess_restore_options, .renames = renames + first,
                                        .rename_count = COUNT(renames) - first)));
    assert_int_equal(read, first > 0 ? first : 1);
  }
}

SUITE_MAIN
