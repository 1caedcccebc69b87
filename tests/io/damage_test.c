/* Files that are not what was saved. */
#include <string.h>
#include <xxhash.h>

#include "core/memory.h"
#include "io/files.h"

enum { HEADER = 4096, ROWS = 1024, COLUMNS = 1024 };

static tess_sharding *rows(void) { return tess_sharding_split(ctx, 0); }

typedef struct model {
  tess_array *weight, *bias;
  int64_t count;
  tess_state *state;
} model;

static void make_model(model *made, int64_t row_count, uint64_t seed) {
  made->weight =
      patterned(TESS_F32, TESS_SHAPE(row_count, COLUMNS), seed, tess_sharding_split(ctx, 1));
  made->bias = patterned(TESS_BF16, TESS_SHAPE(301), seed, rows());
  made->count = (int64_t)seed;
  made->state = state_of("layer/weight", made->weight, "layer/bias", made->bias, NULL);
  assert_ok(tess_state_add_integer(made->state, "count", &made->count));
}

/* The file has the values of seed 1, and the model is left with those of seed 2. */
static const char *save_model(model *target, int64_t row_count) {
  const char *path = path_of("model.h5");
  make_model(target, row_count, 1);
  assert_ok(tess_save(target->state, path, TESS_OPTIONS(tess_save_options, .step = 12)));
  make_model(target, row_count, 2);
  return path;
}

typedef struct ranges {
  int count;
  int64_t bounds[8];
} ranges;

static void note_range(const tess_damage *damage, void *argument) {
  ranges *found = argument;
  assert_true(found->count < 4);
  found->bounds[2 * found->count] = damage->start;
  found->bounds[2 * found->count++ + 1] = damage->stop;
}

TEST(a_failed_checksum_leaves_the_arrays_invalid_until_they_are_restored) {
  model target;
  const char *path = save_model(&target, ROWS);
  const int64_t place = offset_of(path, "layer/weight") + 3 * MIB + 5;
  flip_bit(path, place, 0);
  assert_fails(tess_restore(target.state, path, NULL), TESS_ERROR_DAMAGED,
               "\"layer/weight\" is damaged between [768, 0] and [1023, 1023]");
  assert_int_equal(target.count, 2);
  assert_refused(!tess_reshard(target.weight, rows()), "restore");
  assert_refused(!tess_reshard(target.bias, rows()), "restore");
  assert_refused(tess_save(target.state, path_of("spread.h5"), NULL) != TESS_OK, "restore");
  assert_refused(!tess_load(ctx, path, "layer/weight", rows()), "checksum");
  assert_patterned(tess_load(ctx, path, "layer/bias", rows()), 1);
  flip_bit(path, place, 0);
  assert_ok(tess_restore(target.state, path, NULL));
  assert_patterned(target.weight, 1);
  assert_int_equal(target.count, 1);
}

TEST(verifying_and_salvaging_give_the_damaged_ranges_and_the_rest_is_right) {
  model target;
  const char *path = save_model(&target, ROWS);
  const int64_t start = offset_of(path, "layer/weight");
  const int64_t places[] = {0, 2 * MIB, 4 * MIB - 1};
  for (int i = 0; i < 3; i++) flip_bit(path, start + places[i], 3);
  flip_bit(path, offset_of(path, "count"), 6);
  const int64_t expected[] = {0, 1, 0, MIB / 4, MIB / 2, MIB};

  ranges found = {0};
  assert_fails(tess_file_verify(tess_file_open(ctx, path, NULL), note_range, &found),
               TESS_ERROR_DAMAGED, "between [512, 0] and [1023, 1023]");
  assert_int_equal(found.count, 3);
  assert_memory_equal(found.bounds, expected, sizeof expected);

  found = (ranges){0};
  assert_ok(tess_restore(target.state, path,
                         TESS_OPTIONS(tess_restore_options, .salvage = 1, .on_damage = note_range,
                                      .damage_argument = &found)));
  assert_memory_equal(found.bounds, expected, sizeof expected);
  assert_int_equal(target.count, 2);
  assert_patterned(target.bias, 1);
  TESS_AUTO_FREE char *right = pattern_of(TESS_F32, MIB, 1);
  TESS_AUTO_FREE char *salvaged = TESS_NEW(char, 4 * MIB);
  assert_ok(tess_to_host(target.weight, salvaged, 4 * MIB));
  for (int i = 0; i < 3; i++) salvaged[places[i]] ^= 8;
  assert_true(memcmp(salvaged, right, 4 * MIB) == 0);
}

TEST(a_truncated_file_is_refused_untouched_or_salvaged_as_far_as_it_goes) {
  model target;
  const char *path = save_model(&target, ROWS);
  const int64_t start = offset_of(path, "layer/weight");
  cut_file(path, start + 4 * MIB - 1);
  assert_fails(tess_restore(target.state, path, NULL), TESS_ERROR_DAMAGED, "truncated");
  assert_patterned(target.weight, 2);
  cut_file(path, start + MIB + 9);
  ranges found = {0};
  const tess_restore_options *salvage = TESS_OPTIONS(
      tess_restore_options, .salvage = 1, .on_damage = note_range, .damage_argument = &found);
  assert_ok(tess_restore(target.state, path, salvage));
  assert_true(found.count == 1 && found.bounds[0] == MIB / 4 && found.bounds[1] == MIB);
  assert_patterned(target.bias, 1);
  const int64_t lengths[] = {2 * HEADER + 1, HEADER + 128, HEADER + 60, HEADER, 100, 8, 0};
  for (int i = 0; i < TESS_COUNT(lengths); i++) {
    cut_file(path, lengths[i]);
    assert_fails(tess_restore(target.state, path, NULL), TESS_ERROR_DAMAGED, "model.h5");
  }
}

TEST(other_files_are_not_checkpoints) {
  TESS_AUTO_FREE void *noise = pattern_of(TESS_U8, 20000, 1);
  write_file(path_of("noise.h5"), noise, 20000);
  assert_fails(tess_restore(tess_state_create(ctx), path_of("noise.h5"), NULL), TESS_ERROR_DAMAGED,
               "not a checkpoint");
}

/* Sets one word of the header, and mends the header's own checksum. */
static void forge_header(const char *path, int word, uint64_t value) {
  int64_t bytes;
  TESS_AUTO_FREE char *data = read_file(path, &bytes);
  memcpy(data + HEADER + 8 * word, &value, 8);
  const uint64_t check = XXH3_64bits(data + HEADER, 120);
  memcpy(data + HEADER + 120, &check, 8);
  write_file(path, data, bytes);
}

TEST(a_newer_format_is_not_taken_for_damage) {
  model target;
  const char *path = save_model(&target, 2);
  forge_header(path, 1, 2);
  assert_fails(tess_restore(target.state, path, NULL), TESS_ERROR_UNSUPPORTED, "version 2");
}

TEST(sizes_and_offsets_in_a_sound_header_are_not_trusted) {
  const int words[] = {3, 4, 5, 7, 8, 10, 11};
  const uint64_t values[] = {1, INT64_MAX, UINT64_MAX, UINT64_C(1) << 31};
  for (int i = 0; i < TESS_COUNT(words) * TESS_COUNT(values); i++) {
    model target;
    const char *path = save_model(&target, 2);
    forge_header(path, words[i / TESS_COUNT(values)], values[i % TESS_COUNT(values)]);
    assert_fails(tess_restore(target.state, path, NULL), TESS_ERROR_DAMAGED, "model.h5");
  }
}

/* Of the head, mostly bytes that say something rather than those that pad it. */
static int64_t draw_place(uint64_t *seed, const char *data, int64_t head, int64_t bytes,
                          int trial) {
  if (trial % 2) return head + draw_below(seed, bytes - head);
  if (trial % 8 == 0) return HEADER + draw_below(seed, 128);
  if (trial % 100 == 2) return draw_below(seed, 8);
  for (;;) {
    const int64_t place = draw_below(seed, head);
    if (data[place] || draw_below(seed, 50) == 0) return place;
  }
}

TEST(of_a_thousand_flipped_bits_each_is_found_and_none_is_restored) {
  model target;
  TESS_AUTO_FREE char *path = tess_format("%s", save_model(&target, 6));
  const int64_t head = offset_of(path, "count");
  int64_t bytes;
  TESS_AUTO_FREE char *data = read_file(path, &bytes);
  uint64_t seed = 5;
  int restored = 0;
  const int trials = ranks == 1 ? 1000 : 100;
  for (int trial = 0; trial < trials; trial++) {
    const tess_scope scope = tess_scope_open(ctx);
    const int64_t place = draw_place(&seed, data, head, bytes, trial);
    const int bit = (int)draw_below(&seed, 8);
    flip_bit(path, place, bit);
    make_model(&target, 6, 2);
    int64_t step = 0;
    const tess_status status =
        tess_restore(target.state, path, TESS_OPTIONS(tess_restore_options, .step = &step));
    if (status == TESS_OK) {
      assert_patterned(target.weight, 1);
      assert_patterned(target.bias, 1);
      assert_true(target.count == 1 && step == 12);
      restored++;
    } else {
      assert_fails(status, TESS_ERROR_DAMAGED, "model.h5");
    }
    assert_fails(tess_file_verify(tess_file_open(ctx, path, NULL), NULL, NULL), TESS_ERROR_DAMAGED,
                 "model.h5");
    flip_bit(path, place, bit);
    tess_scope_close(scope);
  }
  assert_true(restored > 0 && restored < trials);
}

SUITE_MAIN
