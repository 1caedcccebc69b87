/* Listing, reading and copying a file without making arrays. */
#include <string.h>

#include "core/memory.h"
#include "io/files.h"

enum { COUNT = 700 * 1001 };

static const char *save_mixture(void) {
  static char text[] = "tiny";
  const char *path = path_of("mixture.h5");
  tess_array *weight = patterned(TESS_F32, TESS_SHAPE(700, 1001), 1, tess_sharding_split(ctx, 1));
  tess_state *state = state_of("w", weight, NULL);
  assert_ok(tess_state_add_string(state, "name", text, sizeof text));
  assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .step = 3)));
  return path;
}

TEST(the_manifest_needs_none_of_the_data) {
  const char *path = save_mixture();
  flip_bit(path, offset_of(path, "w"), 0);
  tess_file *file = tess_file_open(ctx, path, NULL);
  tess_file_entry entry = {.size = sizeof entry};
  assert_ok(tess_file_read_entry(file, 0, &entry));
  assert_string_equal(entry.name, "name");
  assert_true(entry.kind == TESS_ENTRY_STRING && entry.bytes == 5 && !*entry.sharding);
  assert_ok(tess_file_read_entry(file, tess_file_find(file, "w"), &entry));
  assert_true(entry.dtype == TESS_F32 && tess_shape_equal(entry.shape, TESS_SHAPE(700, 1001)));
  assert_string_equal(entry.sharding, tess_sharding_text(tess_sharding_split(ctx, 1)));
  assert_fails(tess_file_read_entry(file, 2, &entry), TESS_ERROR_ARGUMENT, "none numbered 2");
  assert_fails(tess_file_read_entry(file, tess_file_find(file, "v"), &entry), TESS_ERROR_NOT_FOUND,
               "has no \"v\"");
}

TEST(any_range_is_read_and_verified) {
  const char *path = save_mixture();
  tess_file *file = tess_file_open(ctx, path, NULL);
  TESS_AUTO_FREE uint32_t *expected = pattern_of(TESS_F32, COUNT, 1);
  TESS_AUTO_FREE uint32_t *read = TESS_NEW(uint32_t, COUNT + 1);
  const int64_t marks[] = {0, 1, MIB / 4 - 1, MIB / 4, MIB / 2, MIB / 2 + 1, COUNT - 1, COUNT};
  for (int i = 0; i < TESS_COUNT(marks); i++) {
    for (int k = i; k < TESS_COUNT(marks); k++) {
      const int64_t count = marks[k] - marks[i];
      read[count] = 77;
      assert_ok(tess_file_read(file, 1, marks[i], count, read));
      assert_true(memcmp(read, expected + marks[i], count * 4) == 0 && read[count] == 77);
    }
  }
  assert_fails(tess_file_read(file, 1, 1, COUNT, read), TESS_ERROR_ARGUMENT, "has 700700");
  flip_bit(path, offset_of(path, "w") + MIB + 100, 0);
  assert_ok(tess_file_read(file, 1, 0, 10, read));
  assert_fails(tess_file_read(file, 1, MIB / 4, 1, read), TESS_ERROR_DAMAGED, "[261, 883]");
}

TEST(a_copy_has_the_same_digest_and_damage_is_not_copied) {
  const char *path = save_mixture();
  tess_file *file = tess_file_open(ctx, path, NULL);
  assert_ok(tess_file_save(file, path_of("copy.h5"), NULL));
  const uint64_t digest = report_of(path).digest;
  assert_int_equal(report_of(path_of("copy.h5")).digest, digest);
  assert_patterned(tess_load(ctx, path_of("copy.h5"), "w", tess_sharding_split(ctx, 0)), 1);
  flip_bit(path, offset_of(path, "w") + 2 * MIB, 0);
  assert_fails(tess_file_save(file, path_of("worse.h5"), NULL), TESS_ERROR_DAMAGED, "mixture.h5");
  assert_int_equal(count_files("worse*"), 0);
}

TEST(thousands_of_small_arrays_come_back) {
  enum { ARRAYS = 2000 };
  tess_state *state = tess_state_create(ctx);
  tess_array *arrays[ARRAYS];
  for (int i = 0; i < ARRAYS; i++) {
    TESS_AUTO_FREE char *name = tess_format("%d/%d", i % 3, i);
    arrays[i] = tess_full(ctx, TESS_I32, TESS_SHAPE(3), i, tess_sharding_split(ctx, 0));
    assert_ok(tess_state_add(state, name, arrays[i]));
  }
  assert_ok(tess_save(state, path_of("many.h5"), NULL));
  for (int i = 1; i < ARRAYS; i += 97) assert_ok(tess_reshard_into(arrays[i], arrays[0]));
  assert_ok(tess_restore(state, path_of("many.h5"), NULL));
  for (int i = 1; i < ARRAYS; i += 97) {
    int32_t values[3];
    assert_ok(tess_to_host(arrays[i], values, sizeof values));
    assert_memory_equal(values, ((int32_t[]){i, i, i}), sizeof values);
  }
  assert_true(report_of(path_of("many.h5")).file_bytes < ARRAYS * 5000);
}

SUITE_MAIN
