/* Attributes and named axes, as a C program sets them and reads them back. What other programs see
 * of them is tested in tests/formats. */
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "io/files.h"

#define ATTRIBUTE(...) TESS_OPTIONS(tess_attribute, __VA_ARGS__)
#define SET(state, ...) tess_state_set_attribute(state, ATTRIBUTE(__VA_ARGS__))

static tess_array *uneven(tess_shape shape) {
  return patterned(TESS_F64, shape, 1, tess_sharding_split(ctx, 0));
}

static tess_state *fields(void) {
  tess_array *u = uneven(TESS_SHAPE(2, 7));
  return state_of("fields/u", u, "x", uneven(TESS_SHAPE(7)), NULL);
}

static tess_file *saved(tess_state *state, const char *name) {
  assert_ok(tess_save(state, path_of(name), NULL));
  return tess_file_open(ctx, path_of(name), NULL);
}

static tess_attribute attribute_of(tess_file *file, const char *owner, const char *name) {
  tess_attribute found = {.size = sizeof found};
  assert_ok(tess_file_read_attribute(file, tess_file_find_attribute(file, owner, name), &found));
  assert_string_equal(found.obstacle, "");
  return found;
}

static void set_time(tess_state *state, double time) {
  assert_ok(SET(state, .name = "time", .dtype = TESS_F64, .values = &time));
}

static double time_of(tess_file *file) {
  return *(const double *)attribute_of(file, NULL, "time").values;
}

static void assert_save_fails(tess_state *state, const char *words) {
  assert_fails(tess_save(state, path_of("refused.h5"), NULL), TESS_ERROR_ARGUMENT, words);
  assert_int_equal(count_files("refused*"), 0);
}

TEST(every_dtype_and_shape_comes_back_bit_for_bit) {
  const tess_dtype dtypes[] = {TESS_I8,  TESS_U8,  TESS_I16, TESS_U16, TESS_I32, TESS_U32, TESS_I64,
                               TESS_U64, TESS_F16, TESS_F32, TESS_F64, TESS_C64, TESS_C128};
  const tess_shape shapes[] = {TESS_SCALAR, TESS_SHAPE(0), TESS_SHAPE(2, 3), TESS_SHAPE(9000)};
  const char *owners[] = {"", "fields", "fields/u", "x"};
  TESS_AUTO_FREE void *bits = pattern_of(TESS_C128, 9000, 5);
  tess_state *state = fields();
  for (int i = 0; i < COUNT(dtypes) * COUNT(shapes); i++) {
    const tess_dtype dtype = dtypes[i / COUNT(shapes)];
    assert_ok(SET(state, .owner = owners[i % COUNT(shapes)], .name = tess_dtype_name(dtype),
                  .dtype = dtype, .values = bits, .shape = shapes[i % COUNT(shapes)]));
  }
  assert_ok(SET(state, .name = "é \"/\n", .text = "one\0\0três", .shape = TESS_SHAPE(3)));
  for (int plain = 0; plain < 2; plain++) {
    const char *format = plain ? "hdf5" : "checkpoint";
    assert_ok(
        tess_save(state, path_of("all.h5"), TESS_OPTIONS(tess_save_options, .format = format)));
    tess_file *file = tess_file_open_local(path_of("all.h5"), NULL);
    assert_int_equal(tess_file_attribute_count(file), COUNT(dtypes) * COUNT(shapes) + 1);
    for (int i = 0; i < COUNT(dtypes) * COUNT(shapes); i++) {
      const tess_dtype dtype = dtypes[i / COUNT(shapes)];
      const tess_attribute got =
          attribute_of(file, owners[i % COUNT(shapes)], tess_dtype_name(dtype));
      assert_true(got.dtype == dtype && tess_shape_equal(got.shape, shapes[i % COUNT(shapes)]));
      assert_true(!memcmp(got.values, bits, tess_shape_count(got.shape) * tess_dtype_size(dtype)));
    }
    assert_true(!memcmp(attribute_of(file, "", "é \"/\n").text, "one\0\0três", 11));
    assert_int_equal(tess_file_find_attribute(file, "x", "units"), -1);
    assert_refused(true, "lacks the attribute \"units\" of \"/x\"");
    assert_ok(tess_file_verify(file, NULL, NULL));
    tess_release(file);
    total_over_ranks(0);
  }
}

TEST(a_save_has_the_attributes_of_its_beginning_and_the_same_digest) {
  tess_state *state = fields();
  saved(state, "plain.h5");
  const uint64_t digest = report_of(path_of("plain.h5")).digest;
  for (int step = 0; step < 3; step++) {
    set_time(state, step / 4.0);
    assert_ok(tess_save_begin(state, path_of("moving.h5"), NULL));
    set_time(state, NAN);
    assert_ok(tess_save_wait(state));
    assert_true(time_of(tess_file_open(ctx, path_of("moving.h5"), NULL)) == step / 4.0);
    assert_true(report_of(path_of("moving.h5")).digest == digest);
  }
  tess_array *u = tess_zeros(ctx, TESS_F64, TESS_SHAPE(2, 7), tess_sharding_split(ctx, 1));
  assert_ok(tess_restore(state_of("fields/u", u, NULL), path_of("moving.h5"), NULL));
  assert_patterned(u, 1);
}

TEST(damage_to_either_copy_of_an_attribute_is_found) {
  static const char text[] = "metres per fortnight";
  tess_state *state = fields();
  assert_ok(SET(state, .owner = "x", .name = "units", .text = text));
  const char *path = path_of("hurt.h5");
  assert_ok(tess_save(state, path, NULL));
  int64_t bytes;
  TESS_AUTO_FREE char *file = read_file(path, &bytes);
  const char *for_hdf5 = memmem(file, bytes, text, strlen(text));
  const char *in_index = memmem(for_hdf5 + 1, file + bytes - for_hdf5 - 1, text, strlen(text));
  assert_non_null(in_index);
  flip_bit(path, for_hdf5 - file, 0);
  assert_fails(tess_file_verify(tess_file_open(ctx, path, NULL), NULL, NULL), TESS_ERROR_DAMAGED,
               "hurt.h5");
  flip_bit(path, in_index - file, 0);
  assert_fails(tess_status_of(tess_file_open(ctx, path, NULL)), TESS_ERROR_DAMAGED, "index");
}

TEST(attributes_that_differ_between_ranks_are_named_on_all) {
  if (ranks == 1) skip();
  tess_state *state = fields();
  assert_ok(SET(state, .name = "a", .text = "same"));
  assert_ok(SET(state, .owner = "x", .name = "units", .text = "m"));
  set_time(state, rank == ranks - 1);
  assert_save_fails(state, "the ranks differ in the attribute \"time\" of \"/\"");
  set_time(state, 1);
  for (int only = 0; only < 2; only++) {
    const char *owner = only ? "x" : "fields";
    if (rank == only) assert_ok(SET(state, .owner = owner, .name = "z", .text = ""));
    assert_save_fails(state, only ? "\"z\" of \"/x\"" : "\"z\" of \"/fields\"");
    assert_ok(SET(state, .owner = owner, .name = "z", .text = ""));
  }
  assert_int_equal(tess_file_attribute_count(saved(state, "agreed.h5")), 5);
  if (rank == 0) assert_ok(tess_state_set_axes(state, "fields/u", "level,x"));
  assert_save_fails(state, "the ranks differ in the names of the axes of \"/fields/u\"");
}

TEST(a_wrong_or_oversized_attribute_is_refused_and_the_old_one_stays) {
  enum { MOST = TESS_MAX_ATTRIBUTE_BYTES };
  TESS_AUTO_FREE char *large = memset(TESS_NEW(char, MOST + 1), 'a', MOST);
  tess_state *state = fields();
  set_time(state, 2);
  assert_fails(SET(state, .name = "time", .text = large), TESS_ERROR_UNSUPPORTED,
               "the attribute \"time\" of \"/\" is past the limit of 16 MiB");
  assert_fails(SET(state, .name = "time", .dtype = TESS_C128, .values = large,
                   .shape = TESS_SHAPE(INT64_C(1) << 59)),
               TESS_ERROR_UNSUPPORTED, "16 MiB");
  assert_fails(SET(state, .name = "time", .dtype = TESS_BF16, .values = large),
               TESS_ERROR_UNSUPPORTED, "bf16");
  const struct {
    const tess_attribute *attribute;
    const char *words;
  } cases[] = {{NULL, "name is NULL"},
               {ATTRIBUTE(.name = "", .text = "a"), "needs a name"},
               {ATTRIBUTE(.name = "time", .values = large), "needs either"},
               {ATTRIBUTE(.name = "time", .dtype = TESS_F64), "needs either"},
               {ATTRIBUTE(.name = "time", .dtype = TESS_U8, .text = "a"), "needs either"},
               {ATTRIBUTE(.name = "time", .dtype = 99, .values = large), "wrong dtype"},
               {ATTRIBUTE(.name = "time", .text = "a", .shape = {1, {-1}}), "wrong shape"},
               {ATTRIBUTE(.name = "time", .text = "\xff"), "not UTF-8"},
               {ATTRIBUTE(.owner = "x", .name = "CLASS", .text = "a"), "keeps for itself"},
               {ATTRIBUTE(.owner = "_tessera", .name = "a", .text = "a"), "its records"}};
  for (int i = 0; i < COUNT(cases); i++) {
    assert_fails(tess_state_set_attribute(state, cases[i].attribute), TESS_ERROR_ARGUMENT,
                 cases[i].words);
  }
  assert_true(time_of(saved(state, "kept.h5")) == 2);

  tess_state *full = fields();
  for (char name[] = "0"; *name < '4'; ++*name) {
    const tess_status status =
        SET(full, .name = name, .dtype = TESS_U8, .values = large, .shape = TESS_SHAPE(MOST));
    if (*name < '3') assert_ok(status);
    if (*name == '3') assert_fails(status, TESS_ERROR_UNSUPPORTED, "64 MiB");
  }
}

TEST(axes_lead_to_the_nearest_coordinates) {
  tess_state *state = fields();
  assert_ok(tess_state_add(state, "near/v", uneven(TESS_SHAPE(4))));
  assert_ok(tess_state_add(state, "near/x", uneven(TESS_SHAPE(4))));
  assert_ok(tess_state_set_axes(state, "fields/u", " level , x"));
  assert_ok(tess_state_set_axes(state, "near/v", "x"));
  tess_file *file = saved(state, "axes.h5");
  const int64_t u = tess_file_find(file, "fields/u");
  assert_true(!memcmp(attribute_of(file, "fields/u", TESS_AXES_ATTRIBUTE).text, "level\0x", 8));
  assert_int_equal(tess_file_find_coordinates(file, u, -1), tess_file_find(file, "x"));
  assert_int_equal(tess_file_find_coordinates(file, u, 0), -1);
  assert_int_equal(tess_file_find_coordinates(file, tess_file_find(file, "near/v"), 0),
                   tess_file_find(file, "near/x"));
  assert_int_equal(report_of(path_of("axes.h5")).tensors, 4);
}

TEST(owners_and_axes_that_do_not_fit_the_state_fail_the_save) {
  const char *cases[][3] = {
      {"fields/u", "x", "\"fields/u\" is [2, 7], and 1 name is given for its axes"},
      {"fields/u", "x,y", "the axis \"x\" of \"fields/u\": it has the length 2, but 7 in \"x\""},
      {"fields/u", "n,n", "it has the length 7, but 2 in \"fields/u\""},
      {"fields/u", "u,x", "\"fields/u\" has its name"},
      {"x", "fields", "\"fields\" has its name"},
      {"x", "_tessera", "its records"},
      {"fields", "a", "which is no array of the state"}};
  for (int i = 0; i < COUNT(cases); i++) {
    tess_state *state = fields();
    assert_ok(tess_state_set_axes(state, cases[i][0], cases[i][1]));
    assert_save_fails(state, cases[i][2]);
  }
  tess_state *state = fields();
  const char *malformed[] = {"", "a,,b", "a,", "a/b", "a,b,c,d,e,f,g,h,i"};
  for (int i = 0; i < COUNT(malformed); i++) {
    assert_fails(tess_state_set_axes(state, "x", malformed[i]), TESS_ERROR_ARGUMENT, "with commas");
  }
  assert_ok(SET(state, .owner = "field", .name = "units", .text = "m"));
  assert_save_fails(state, "\"units\" of \"/field\" belongs to no entry or group");
}

TEST(a_save_to_safetensors_keeps_the_files_text_and_names_the_rest) {
  tess_state *state = fields();
  assert_ok(SET(state, .name = "licence", .text = "MIT"));
  set_time(state, 1);
  capture_warnings();
  tess_file *file = saved(state, "some.safetensors");
  const char *warnings = captured_warnings();
  assert_true((strstr(warnings, "the attribute \"time\" of \"/\"") != NULL) == (rank == 0));
  assert_int_equal(tess_file_attribute_count(file), 1);
  assert_string_equal(attribute_of(file, "", "licence").text, "MIT");
}

static tess_status note_time(tess_file *file, void *time) {
  *(double *)time = time_of(file);
  return TESS_OK;
}

TEST(both_of_a_managers_tiers_have_the_attributes_of_each_step) {
  TESS_AUTO_FREE char *folder = tess_format("%s", path_of("run"));
  TESS_AUTO_FREE char *local = tess_format("%s", path_of("local"));
  tess_state *state = fields();
  assert_ok(tess_state_set_axes(state, "fields/u", "level,x"));
  int64_t step;
  double time = 0;
  tess_manager *manager = tess_manager_open(
      state, folder, &step,
      TESS_OPTIONS(tess_manager_options, .local_folder = local, .local_copies = -1));
  set_time(state, 0.5);
  assert_ok(tess_manager_save(manager, 1));
  set_time(state, 1.5);
  assert_ok(tess_manager_save_local(manager, state, 2));
  assert_ok(tess_manager_peek(ctx, folder, NULL, note_time, &time, &step));
  assert_true(step == 1 && time == 0.5);
  assert_ok(tess_manager_peek(ctx, folder, local, note_time, &time, &step));
  assert_true(step == 2 && time == 1.5);
  assert_ok(tess_file_save(tess_local_step_open(ctx, folder, local, 2), path_of("whole.h5"),
                           TESS_OPTIONS(tess_save_options, .step = 2)));
  tess_file *gathered = tess_file_open(ctx, path_of("whole.h5"), NULL);
  assert_true(time_of(gathered) == 1.5 && tess_file_attribute_count(gathered) == 2);
}

SUITE_MAIN
