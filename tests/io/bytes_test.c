/* Entries of bytes, which some ranks hold and whose length only the file knows. */
#include <string.h>
#include <tessera/blocks.h>

#include "core/memory.h"
#include "io/files.h"

#define SAVE(...) TESS_OPTIONS(tess_save_options, __VA_ARGS__)
#define RESTORE(...) TESS_OPTIONS(tess_restore_options, __VA_ARGS__)

static const tess_bytes untouched = {"as it was", 9};

static tess_state *state_with(const char *name, tess_bytes *bytes, bool holds) {
  tess_state *state = tess_state_create(ctx);
  if (holds) assert_ok(tess_state_add_bytes(state, name, bytes));
  return state;
}

static void assert_bytes(tess_bytes bytes, int64_t length, uint64_t seed) {
  TESS_AUTO_FREE void *expected = pattern_of(TESS_U8, length, seed);
  assert_int_equal(bytes.length, length);
  CHECK(bytes.data && memcmp(bytes.data, expected, length) == 0, "the bytes differ");
}

static void assert_untouched(tess_bytes bytes) {
  assert_true(bytes.data == untouched.data && bytes.length == untouched.length);
}

static const char *save_pattern(const char *file, int64_t length) {
  TESS_AUTO_FREE void *data = pattern_of(TESS_U8, length, 1);
  tess_bytes bytes = {data, length};
  assert_ok(tess_save(state_with("blob", &bytes, rank == ranks - 1), path_of(file), NULL));
  return path_of(file);
}

TEST(one_state_saves_and_restores_bytes_of_any_length_on_any_rank) {
  const int64_t lengths[] = {5, 0, 1, MIB, 9 * MIB + 3, 5, 5};
  for (int holder = 0; holder<ranks; holder += ranks> 1 ? ranks - 1 : 1) {
    const bool reads = rank == (holder + 1) % ranks;
    tess_bytes saved;
    tess_bytes read = untouched;
    tess_state *source = state_with("group/blob", &saved, rank == holder);
    tess_state *target = state_with("group/blob", &read, reads);
    for (int i = 0; i < COUNT(lengths); i++) {
      TESS_AUTO_FREE void *data = pattern_of(TESS_U8, lengths[i], i);
      saved = (tess_bytes){lengths[i] ? data : NULL, lengths[i]};
      assert_ok(tess_save(source, path_of("any.h5"), NULL));
      assert_ok(tess_restore(target, path_of("any.h5"), RESTORE(.exact = 1)));
      if (reads) assert_bytes(read, lengths[i], i);
      assert_ok(tess_file_verify(tess_file_open(ctx, path_of("any.h5"), NULL), NULL, NULL));
    }
  }
}

TEST(each_rank_s_own_bytes_are_restored_beside_arrays_on_another_rank_count) {
  const int savers = ranks;
  const char *path = path_of("own.h5");
  TESS_AUTO_FREE void *data = pattern_of(TESS_U8, (int64_t)rank * 700001, rank);
  TESS_AUTO_FREE char *name = tess_format("random/%d", rank);
  tess_bytes own = {data, (int64_t)rank * 700001};
  tess_state *state =
      state_of("w", patterned(TESS_F32, TESS_SHAPE(50, 7), 1, tess_sharding_split(ctx, 0)), NULL);
  assert_ok(tess_state_add_bytes(state, name, &own));
  assert_ok(tess_save(state, path, NULL));
  if (shrink_job((savers + 1) / 2)) {
    tess_array *weight = tess_zeros(ctx, TESS_F32, TESS_SHAPE(50, 7), tess_sharding_split(ctx, 1));
    state = state_of("w", weight, NULL);
    TESS_AUTO_FREE tess_bytes *all = TESS_NEW(tess_bytes, savers);
    for (int i = 0; i < savers; i++) {
      TESS_AUTO_FREE char *each = tess_format("random/%d", i);
      assert_ok(tess_state_add_bytes(state, each, &all[i]));
    }
    assert_ok(tess_restore(state, path, RESTORE(.exact = 1)));
    for (int i = 0; i < savers; i++) assert_bytes(all[i], (int64_t)i * 700001, i);
    assert_patterned(weight, 1);
    assert_ok(tess_save(state, path_of("again.h5"), NULL));
  }
  regrow_job();
  assert_int_equal(report_of(path_of("again.h5")).digest, report_of(path).digest);
}

TEST(ranks_that_share_a_name_must_hold_the_same_bytes) {
  if (ranks == 1) skip();
  char text[] = "alike";
  tess_bytes bytes = {text, 5};
  tess_state *state = state_with("shared", &bytes, true);
  const char *path = path_of("shared.h5");
  assert_ok(tess_save(state, path, NULL));
  if (rank == ranks - 1) text[4] = 'E';
  assert_fails(tess_save(state, path, NULL), TESS_ERROR_ARGUMENT, "different bytes for \"shared\"");
  bytes.length = rank == 0 ? 0 : 4;
  assert_fails(tess_save(state, path, NULL), TESS_ERROR_ARGUMENT, "\"shared\": it is 0 bytes on");
  assert_ok(tess_restore(state, path, NULL));
  assert_true(bytes.length == 5 && memcmp(bytes.data, "alike", 5) == 0);
}

TEST(a_background_save_keeps_the_bytes_that_it_began_with) {
  void *data = pattern_of(TESS_U8, 5 * MIB, 1);
  tess_bytes bytes = {data, 5 * MIB};
  tess_state *state = state_with("blob", &bytes, rank == 0);
  assert_ok(tess_save_begin(state, path_of("later.h5"), SAVE(.staging_bytes = MIB)));
  memset(data, 0, 5 * MIB);
  free(data);
  assert_ok(tess_save_wait(state));
  assert_ok(tess_restore(state, path_of("later.h5"), NULL));
  if (rank == 0) assert_bytes(bytes, 5 * MIB, 1);
}

TEST(renames_and_missing_names_work_as_for_arrays) {
  const char *path = save_pattern("renamed.h5", 77);
  tess_bytes bytes = untouched;
  tess_state *state = state_with("other", &bytes, rank == 0);
  assert_fails(tess_restore(state, path, NULL), TESS_ERROR_MISMATCH, "\"other\" is missing");
  assert_ok(tess_restore(state, path, RESTORE(.allow_missing = 1)));
  assert_fails(tess_restore(state, path, RESTORE(.allow_missing = 1, .exact = 1)),
               TESS_ERROR_MISMATCH, "\"blob\" is in the file");
  assert_untouched(bytes);
  const tess_rename rename = {"other", "blob"};
  assert_ok(tess_restore(state, path, RESTORE(.renames = &rename, .rename_count = 1)));
  if (rank == 0) assert_bytes(bytes, 77, 1);

  tess_array *numbers = tess_zeros(ctx, TESS_I8, TESS_SHAPE(0), tess_sharding_split(ctx, 0));
  assert_ok(tess_save(state_of("other", numbers, NULL), path, NULL));
  assert_fails(tess_restore(state, path, RESTORE(.cast = 1)), TESS_ERROR_MISMATCH,
               "is i8 [0] in the file, not bytes");
  if (rank == 0) assert_bytes(bytes, 77, 1);
}

TEST(damaged_bytes_are_never_handed_over) {
  const char *path = save_pattern("damaged.h5", 3 * MIB);
  flip_bit(path, offset_of(path, "blob") + 2 * MIB, 0);
  tess_bytes bytes = untouched;
  tess_state *state = state_with("blob", &bytes, rank == 0);
  assert_fails(tess_restore(state, path, NULL), TESS_ERROR_DAMAGED, "\"blob\" is damaged");
  capture_warnings();
  assert_ok(tess_restore(state, path, RESTORE(.salvage = 1)));
  assert_int_equal(strstr(captured_warnings(), "\"blob\" is damaged") != NULL, rank == 0);
  assert_untouched(bytes);
}

TEST(a_copy_keeps_the_mark_or_warns_and_either_is_restored) {
  tess_file *file = tess_file_open(ctx, save_pattern("source.h5", MIB + 1), NULL);
  const char *names[] = {"copy.h5", "copy.safetensors"};
  for (int i = 0; i < COUNT(names); i++) {
    capture_warnings();
    assert_ok(tess_file_save(file, path_of(names[i]), NULL));
    assert_int_equal(strstr(captured_warnings(), "the bytes \"blob\"") != NULL, i && rank == 0);
    tess_file_entry entry = {.size = sizeof entry};
    assert_ok(tess_file_read_entry(tess_file_open(ctx, path_of(names[i]), NULL), 0, &entry));
    assert_true(entry.is_bytes == !i && entry.kind == TESS_ENTRY_ARRAY && entry.dtype == TESS_U8);
    tess_bytes bytes;
    assert_ok(tess_restore(state_with("blob", &bytes, true), path_of(names[i]), NULL));
    assert_bytes(bytes, MIB + 1, 1);
  }
}

TEST(bad_bytes_on_one_rank_are_an_error_on_all) {
  const bool last = rank == ranks - 1;
  tess_bytes bytes = {NULL, 1};
  tess_state *state = state_with("blob", &bytes, last);
  assert_fails(tess_save(state, path_of("bad.h5"), NULL), TESS_ERROR_ARGUMENT, "\"blob\"");
  bytes = (tess_bytes){"", -1};
  assert_fails(tess_save(state, path_of("bad.h5"), NULL), TESS_ERROR_ARGUMENT, "\"blob\"");
  bytes = untouched;
  assert_refused(!tess_transfer_create(state, state, NULL), "only global arrays");
  assert_int_equal(count_files("bad*"), 0);

  uint8_t values[9] = {0};
  const tess_block block = {sizeof block, TESS_U8, TESS_SHAPE(9), TESS_SHAPE(9), .data = values};
  assert_fails(tess_state_add_bytes(state, "none", NULL), TESS_ERROR_ARGUMENT, "NULL");
  assert_fails(tess_state_add_bytes(state, "a//b", &bytes), TESS_ERROR_ARGUMENT, "a//b");
  if (last) {
    assert_fails(tess_state_add_bytes(state, "blob", &bytes), TESS_ERROR_ARGUMENT, "taken");
    assert_fails(tess_state_add_block(state, "blob", &block), TESS_ERROR_ARGUMENT, "taken");
  } else {
    assert_ok(tess_state_add_block(state, "blob", &block));
  }
  if (ranks > 1) {
    assert_fails(tess_save(state, path_of("bad.h5"), NULL), TESS_ERROR_ARGUMENT, "9 bytes on rank");
  }
}

SUITE_MAIN
