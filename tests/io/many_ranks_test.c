/* A whole save as one of 16,384 ranks sees it. The others are imagined: the link sends nothing, and
 * leaves what it receives as it was. A rank with an odd number is a leaf of the link's trees, and
 * so takes its own values for the ranks' agreement. */
#include <stdio.h>
#include <string.h>
#include <tessera/tessera.h>
#include <unistd.h>

#include "harness/check.h"
#include "io/schedule/schedule.h"
#include "io/state/state.h"

enum { RANKS = 16384, RANK = 4001, ARRAYS = 2000 };

/* Only a rank's own number, and the hashes of its names, differ between the ranks. */
static tess_status repeat_mine(const void *mine, void *all, int64_t bytes, void *received) {
  for (int peer = 0; peer < RANKS; peer++) {
    uint64_t *words = memcpy((char *)all + peer * bytes, mine, bytes);
    for (int64_t i = 0; bytes % 8 == 0 && i < bytes / 8; i++) {
      if (words[i] == RANK || words[i] >> 48) words[i] += peer - RANK;
    }
  }
  *(int64_t *)received += RANKS * bytes;
  return TESS_OK;
}

static tess_status count_receives(const tess_link_message *sends, int64_t send_count,
                                  const tess_link_message *receives, int64_t receive_count,
                                  void *received) {
  (void)sends, (void)send_count;
  while (receive_count > 0) *(int64_t *)received += receives[--receive_count].bytes;
  return TESS_OK;
}

/* The file has 500 GiB, so its checksums alone are 4 MiB. This rank writes 31 MiB of it. */
TEST(a_rank_receives_and_keeps_only_its_own_share) {
  int64_t received = 0;
  const tess_link link = {sizeof link, RANK, RANKS, repeat_mine, count_receives, &received};
  tess_context *ctx =
      tess_init_link(&link, TESS_OPTIONS(tess_init_options, .device = "cpu", .transport = "link"));
  assert_made(ctx);
  tess_array *array =
      tess_zeros(ctx, TESS_F32, TESS_SHAPE(RANKS, 4096), tess_sharding_split(ctx, 0));
  tess_state *state = tess_state_create(ctx);
  for (int i = 0; i < ARRAYS; i++) {
    TESS_AUTO_FREE char *name = tess_format("%d", i);
    assert_ok(tess_state_add(state, name, array));
  }
  /* The first rank would have created the file, and have drawn the digits of its name. */
  TESS_AUTO_FREE char *path = tess_format("many_ranks_%d.h5", (int)getpid());
  TESS_AUTO_FREE char *partial = tess_format("%s.00000000.partial", path);
  FILE *file = fopen(partial, "w");
  assert_true(file && fclose(file) == 0);

  received = 0;
  const tess_status first = tess_save(state, path, NULL);
  const int64_t beside_data = received - ctx->counters.received_bytes;
  TESS_AUTO(tess_schedule) schedule = tess_retain(state->save_schedule);
  const tess_status next = tess_save(state, path, NULL);
  unlink(partial);
  assert_ok(first);
  assert_ok(next);
  assert_in_range(beside_data, 1, 512 << 10);
  assert_ptr_equal(state->save_schedule, schedule);
  /* Its 16 KiB of each array lie in one chunk, and its channel has 31 or 32 chunks. */
  assert_in_range(schedule->runs.count, ARRAYS, ARRAYS + 32);
  assert_in_range(schedule->round_count, 4, 5);
  tess_drop(TESS_TAKE(schedule));
  assert_ok(tess_finalize(ctx));
}

UNIT_MAIN
