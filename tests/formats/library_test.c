/* Other programs' formats, through the library's calls. */
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
#include "io/files.h"

static const char *const many_arrays[] = {"a.safetensors", "a.json", "a.hdf"};
static const char *const one_array[] = {"b.npy", "b.bincode"};

static tess_status save_as(tess_state *state, const char *name) {
  const char *format = strstr(name, ".hdf") ? "hdf5" : NULL;
  return tess_save(state, path_of(name), TESS_OPTIONS(tess_save_options, .format = format));
}

static tess_array *blank(tess_dtype dtype, tess_shape shape, int axis) {
  return tess_zeros(ctx, dtype, shape, tess_sharding_split(ctx, axis));
}

TEST(a_tied_weight_and_the_values_of_a_state_come_back) {
  int64_t step = 7;
  char note[8] = "é";
  tess_array *tied = patterned(TESS_F32, TESS_SHAPE(8, 4), 1, tess_sharding_split(ctx, 0));
  tess_state *state = state_of("wte", tied, "lm_head", tied, NULL);
  assert_ok(tess_state_add_integer(state, "step", &step));
  assert_ok(tess_state_add_string(state, "note", note, sizeof note));
  for (int i = 0; i < TESS_COUNT(many_arrays); i++) {
    assert_ok(save_as(state, many_arrays[i]));
    int64_t found = 0;
    tess_array *head = blank(TESS_F32, TESS_SHAPE(2, 16), 1);
    tess_state *target = state_of("head", head, NULL);
    assert_ok(tess_state_add_integer(target, "step", &found));
    const tess_rename rename = {"head", "lm_head"};
    assert_ok(tess_restore(target, path_of(many_arrays[i]),
                           TESS_OPTIONS(tess_restore_options, .reshape = true, .renames = &rename,
                                        .rename_count = 1)));
    assert_int_equal(found, 7);
    assert_patterned(head, 1);
    assert_patterned(tess_load(ctx, path_of(many_arrays[i]), "wte", tess_sharding_split(ctx, 1)),
                     1);
  }
}

TEST(a_file_of_one_array_is_saved_in_the_background_and_restored) {
  const tess_shape shape = TESS_SHAPE(700, 501);
  tess_array *array = patterned(TESS_I32, shape, 2, tess_sharding_split(ctx, 1));
  for (int i = 0; i < TESS_COUNT(one_array); i++) {
    tess_state *state = state_of("any name", array, NULL);
    assert_ok(tess_save_begin(state, path_of(one_array[i]), NULL));
    for (bool done = false; !done;) assert_ok(tess_save_poll(state, &done));
    tess_array *target = blank(TESS_I32, shape, 0);
    assert_ok(tess_restore(state_of("array", target, NULL), path_of(one_array[i]), NULL));
    assert_patterned(target, 2);
    assert_fails(save_as(state_of("a", array, "b", array, NULL), one_array[i]),
                 TESS_ERROR_UNSUPPORTED, "holds one array, not 2");
    assert_fails(save_as(state_of("a", blank(TESS_BF16, shape, 0), NULL), one_array[i]),
                 TESS_ERROR_UNSUPPORTED, "has no bf16");
  }
}

/* What the kernel has given this process through read calls. */
static int64_t bytes_read(void) {
  char line[64] = "";
  FILE *file = fopen("/proc/self/io", "r");
  if (!file) skip();
  CHECK(fgets(line, sizeof line, file) && fclose(file) == 0, "cannot read /proc/self/io");
  return strtoll(line + strlen("rchar:"), NULL, 10);
}

TEST(each_rank_reads_only_its_share) {
  const char *const names[] = {"c.safetensors", "c.json", "c.hdf", "c.npy", "c.bincode"};
  const tess_shape shape = TESS_SHAPE(4 * ranks, MIB / 4);
  tess_state *state =
      state_of("array", patterned(TESS_F32, shape, 3, tess_sharding_split(ctx, 0)), NULL);
  const tess_sharding *targets[] = {tess_sharding_split(ctx, 1), tess_sharding_replicated(ctx)};
  for (int i = 0; i < TESS_COUNT(names); i++) {
    assert_ok(save_as(state, names[i]));
    for (int j = 0; j < TESS_COUNT(targets); j++) {
      tess_array *array = tess_zeros(ctx, TESS_F32, shape, targets[j]);
      const int64_t before = bytes_read();
      assert_ok(tess_restore(state_of("array", array, NULL), path_of(names[i]), NULL));
      const int64_t most = most_over_ranks(bytes_read() - before);
      CHECK(most >= 4 * MIB && most < 5 * MIB, "a rank read %ld bytes of %s", most, names[i]);
      assert_patterned(array, 3);
    }
  }
}

TEST(a_file_that_is_cut_short_is_refused_on_every_rank) {
  const char *const names[][2] = {{"d.safetensors", "d.safetensors"},
                                  {"d.json", "d-00001-of-00001.safetensors"},
                                  {"d.hdf", "d.hdf"},
                                  {"d.npy", "d.npy"},
                                  {"d.bincode", "d.bincode"}};
  tess_array *array = patterned(TESS_I64, TESS_SHAPE(30, 100), 4, tess_sharding_split(ctx, 0));
  tess_state *state = state_of("array", array, NULL);
  for (int i = 0; i < TESS_COUNT(names); i++) {
    assert_ok(save_as(state, names[i][0]));
    cut_file(path_of(names[i][1]), 20000);
    assert_fails(tess_restore(state, path_of(names[i][0]), NULL), TESS_ERROR_DAMAGED, "truncated");
    assert_patterned(array, 4);
  }
}

static tess_status veto(void *calls) {
  ++*(int *)calls;
  CHECK(access(path_of("e-00002-of-00002.safetensors"), F_OK) == 0, "the index came first");
  return tess_fail(TESS_ERROR_IO, "not now");
}

TEST(an_index_comes_last_and_replaces_nothing) {
  const char *name = "e.safetensors.index.json";
  tess_array *array = patterned(TESS_U8, TESS_SHAPE(10), 5, tess_sharding_split(ctx, 0));
  tess_state *state = state_of("a", array, "b", array, "c", array, NULL);
  int calls = 0;
  tess_save_options options = {sizeof options, .shard_bytes = 20, .before_commit = veto,
                               .commit_argument = &calls};
  assert_fails(tess_save(state, path_of(name), &options), TESS_ERROR_IO, "not now");
  assert_int_equal(calls, rank == 0);
  assert_int_equal(count_files("e*"), 0);
  options.before_commit = NULL;
  assert_fails(tess_save_begin(state, path_of(name), &options), TESS_ERROR_UNSUPPORTED,
               "no background saves");
  assert_fails(tess_save(state, path_of("e.h5"), &options), TESS_ERROR_ARGUMENT, "`shard_bytes`");
  assert_fails(tess_save(state_of("A", array, "B", array, "__metadata__", array, NULL),
                         path_of(name), &options),
               TESS_ERROR_UNSUPPORTED, "keeps for itself");
  assert_int_equal(count_files("e*"), 0);

  assert_ok(tess_save(state, path_of(name), &options));
  assert_fails(tess_save(state, path_of(name), NULL), TESS_ERROR_IO, "index.json is there already");
  assert_fails(tess_save(state, path_of("e.json"), &options), TESS_ERROR_IO,
               "e-00001-of-00002.safetensors is there already");
  assert_int_equal(count_files("e*"), 3);
  assert_patterned(tess_load(ctx, path_of(name), "c", tess_sharding_replicated(ctx)), 5);
}

TEST(a_shard_that_changes_under_an_open_index_is_refused) {
  tess_array *array = patterned(TESS_U8, TESS_SHAPE(10), 6, tess_sharding_split(ctx, 0));
  assert_ok(save_as(state_of("a", array, NULL), "f.json"));
  tess_file *file = tess_file_open(ctx, path_of("f.json"), NULL);
  assert_ok(save_as(state_of("0", array, "a", array, NULL), "f-00001-of-00001.safetensors"));
  assert_refused(!tess_file_load(file, "a", tess_sharding_split(ctx, 0)), "it has changed since");
}

static void check_vector(tess_dtype dtype, tess_shape shape, const void *values, const char *code,
                         size_t code_size) {
  char encoded[32];
  size_t size = 0;
  tess_array *array = tess_from_host(ctx, dtype, shape, values, tess_sharding_split(ctx, 0));
  assert_ok(tess_to_bincode(array, encoded, sizeof encoded, &size));
  assert_int_equal(size, code_size);
  assert_memory_equal(encoded, code, size);
  char decoded[32];
  const size_t bytes = tess_shape_count(shape) * tess_dtype_size(dtype);
  array = tess_from_bincode(ctx, dtype, shape.ndim, code, size, tess_sharding_split(ctx, 0));
  assert_ok(tess_to_host(array, decoded, bytes));
  assert_true(tess_shape_equal(tess_array_shape(array), shape));
  assert_memory_equal(decoded, values, bytes);
}

/* The bincode crate gives these bytes. */
TEST(bincode_buffers_are_the_known_ones) {
  check_vector(TESS_U8, TESS_SHAPE(2, 3), "\1\2\3\4\5\6", "\2\3\3\1\6\1\2\3\4\5\6", 11);
  check_vector(TESS_F32, TESS_SHAPE(2), (float[]){1.5F, -2}, "\2\1\2\0\0\xc0\x3f\0\0\0\xc0", 11);
  check_vector(TESS_I32, TESS_SHAPE(3), (int32_t[]){-1, 0, 300}, "\3\1\3\1\0\xfb\x58\2", 8);
}

TEST(a_bincode_buffer_of_several_chunks_comes_back) {
  tess_array *array = patterned(TESS_U16, TESS_SHAPE(3, 400001), 7, tess_sharding_split(ctx, 1));
  size_t size = 0;
  assert_ok(tess_to_bincode(array, NULL, 0, &size));
  TESS_AUTO_FREE char *bytes = TESS_NEW(char, (int64_t)size);
  assert_fails(tess_to_bincode(array, bytes, size - (rank == ranks - 1), &size),
               TESS_ERROR_ARGUMENT, "and the buffer has");
  assert_ok(tess_to_bincode(array, bytes, size, &size));
  assert_patterned(tess_from_bincode(ctx, TESS_U16, 2, bytes, size, tess_sharding_split(ctx, 0)),
                   7);
}

TEST(bad_bincode_is_refused_with_its_cause) {
  static const struct {
    tess_dtype dtype;
    int ndim;
    const char *bytes;
    size_t size;
    const char *words;
  } cases[] = {{TESS_U8, 1, "", 0, "truncated"},
               {TESS_U8, 1, "\2\1\2\7", 4, "1 bytes cannot hold 2 elements"},
               {TESS_U8, 1, "\2\1\2\7\7\7", 6, "end at byte 5 of 6"},
               {TESS_U8, 1, "\3\1\2\7\7", 5, "overruns its 2 elements"},
               {TESS_U8, 1, "\2\2\2\7\7", 5, "strides [2] overruns"},
               {TESS_U8, 1, "\xff\1\1\7", 4, "0xff, cannot begin"},
               {TESS_U8, 1, "\xfd\xff\xff\xff\xff\xff\xff\xff\xff\1\0", 11, "overflows"},
               {TESS_U16, 1, "\1\1\1\xfc\1\0\0\0", 8, "an integer of 16 bits"},
               {TESS_U16, 1, "\1\1\1\xfb\1", 5, "truncated"},
               {TESS_BOOL, 1, "\2\1\2\1\2", 5, "0x02, is not a bool"},
               {TESS_F16, 0, "\1\0\0", 3, "has no f16"},
               {TESS_U8, 9, "\1\7", 2, "0 to 8 axes"},
               {TESS_U8, 0, NULL, 2, "no buffer"}};
  for (int i = 0; i < TESS_COUNT(cases); i++) {
    assert_refused(!tess_from_bincode(ctx, cases[i].dtype, cases[i].ndim, cases[i].bytes,
                                      cases[i].size, tess_sharding_replicated(ctx)),
                   cases[i].words);
  }
  if (ranks == 1) return;
  const char own[] = {1, (char)rank};
  assert_refused(!tess_from_bincode(ctx, TESS_U8, 0, own, 2, tess_sharding_replicated(ctx)),
                 "the ranks see different bytes");
}

SUITE_MAIN
