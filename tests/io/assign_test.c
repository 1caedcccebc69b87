/* Assigning chunks to channels, for imagined ranks, against a count of every element's holder. */
#include "io/schedule/assign.h"

#include "harness/check.h"
#include "shard/draw.h"

static int64_t spread_of(const int64_t *lines, int count) {
  int64_t least = INT64_MAX;
  int64_t most = 0;
  for (int i = 0; i < count; i++) {
    least = tess_least(least, lines[i]);
    most = tess_most(most, lines[i]);
  }
  return most - least;
}

static void free_assignment(tess_assignment *assignment) {
  free(assignment->ranks);
  free(assignment->lines);
}
#define ASSIGNMENT __attribute__((cleanup(free_assignment))) tess_assignment

/* Row by row, for two axes. */
static int64_t share_of(const tess_local_shards *shards, int rank, tess_flat_range range) {
  tess_shard shard;
  assert_ok(tess_sharding_shard(shards->sharding, shards->shape, rank, &shard));
  int64_t count = 0;
  for (int64_t row = shard.origin[0]; row < shard.origin[0] + shard.shape.dims[0]; row++) {
    const int64_t first = row * shards->shape.dims[1] + shard.origin[1];
    count += tess_most(0, tess_least(first + shard.shape.dims[1], range.start + range.count) -
                              tess_most(first, range.start));
  }
  return count;
}

enum { MOST_HOLDINGS = 12 };
typedef struct drawn_state {
  tess_entry entries[MOST_HOLDINGS];
  tess_local_shards all_shards[MOST_HOLDINGS];
  int count;
} drawn_state;

static void draw_state(tess_context *ctx, uint64_t *seed, drawn_state *state) {
  state->count = 1 + (int)draw_below(seed, MOST_HOLDINGS);
  for (int i = 0; i < state->count; i++) {
    const int64_t rows = draw_below(seed, 60);
    const tess_shape shape = TESS_SHAPE(rows, draw_below(seed, draw_below(seed, 2) ? 90000 : 90));
    state->entries[i] = (tess_entry){.dtype = draw_dtype(seed), .shape = shape};
    state->all_shards[i] = (tess_local_shards){
        &state->entries[i], shape, draw_sharding(ctx, seed, shape, DRAW_PLAIN).sharding, -1};
  }
}

TEST(the_owner_layout_picks_a_rank_that_holds_most_of_each_chunk) {
  for (uint64_t trial = 0; trial < 100; trial++) {
    uint64_t seed = trial;
    const int ranks = 1 + (int)draw_below(&seed, 12);
    tess_context *ctx = tess_imagine(ranks, 0);
    drawn_state state;
    draw_state(ctx, &seed, &state);
    ASSIGNMENT assignment = tess_assign_chunks(state.all_shards, state.count,
                                               (tess_channels){ranks, ranks, TESS_LAYOUT_OWNER});
    const int *assigned = assignment.ranks;
    for (const tess_local_shards *held = state.all_shards; held < state.all_shards + state.count;
         held++) {
      for (int64_t chunk = 0; chunk < tess_entry_chunks(held->entry); chunk++, assigned++) {
        const tess_flat_range range = tess_run_range(held->entry, (tess_run){chunk, 1});
        const int64_t share = share_of(held, *assigned, range);
        for (int rank = 0; rank < ranks; rank++) assert_true(share_of(held, rank, range) <= share);
        assert_int_equal(tess_local_shards_share(held, *assigned, range).count, share);
      }
    }
    tess_finalize(ctx);
  }
}

TEST(balanced_channels_differ_by_at_most_the_largest_tile) {
  for (uint64_t trial = 0; trial < 300; trial++) {
    uint64_t seed = trial;
    const int ranks = 1 + (int)draw_below(&seed, 24);
    const int channels = 1 + (int)draw_below(&seed, ranks);
    tess_context *ctx = tess_imagine(ranks, 0);
    drawn_state state;
    draw_state(ctx, &seed, &state);
    ASSIGNMENT assignment = tess_assign_chunks(
        state.all_shards, state.count, (tess_channels){ranks, channels, TESS_LAYOUT_BALANCED});
    int64_t lines[24] = {0};
    int64_t largest = 0;
    const int *assigned = assignment.ranks;
    for (const tess_entry *entry = state.entries; entry < state.entries + state.count; entry++) {
      for (int64_t left = tess_entry_bytes(entry); left > 0; left -= 1 << 20) {
        const int64_t chunk_lines = (tess_least(left, 1 << 20) + 4095) / 4096;
        lines[*assigned++ * channels / ranks] += chunk_lines;
        largest = tess_most(largest, chunk_lines);
      }
    }
    assert_memory_equal(lines, assignment.lines, channels * sizeof *lines);
    assert_true(spread_of(lines, channels) <= largest);
    tess_finalize(ctx);
  }
}

TEST(even_rows_stay_with_their_ranks_on_thousands_of_ranks) {
  enum { RANKS = 4096 };
  tess_context *ctx = tess_imagine(RANKS, 8);
  const tess_entry entry = {.dtype = TESS_F32, .shape = TESS_SHAPE(RANKS * 192, 4096)};
  tess_local_shards shards = {&entry, entry.shape, tess_sharding_split(ctx, 0), -1};
  ASSIGNMENT assignment = tess_assign_chunks(&shards, 1, (tess_channels){RANKS, RANKS});
  for (int chunk = 0; chunk < 3 * RANKS; chunk++)
    assert_int_equal(assignment.ranks[chunk], chunk / 3);
  assert_false(shards.replicated);
  tess_finalize(ctx);
}

TEST(replicas_share_the_writing_and_write_each_chunk_once) {
  tess_context *ctx = tess_imagine(4, 0);
  const tess_entry entry = {.dtype = TESS_U8, .shape = TESS_SHAPE(64, 1 << 20)};
  tess_local_shards shards = {&entry, entry.shape, tess_sharding_replicated(ctx), -1};
  ASSIGNMENT assignment = tess_assign_chunks(&shards, 1, (tess_channels){4, 4, TESS_LAYOUT_OWNER});
  for (int channel = 0; channel < 4; channel++)
    assert_int_equal(assignment.lines[channel], 16 * 256);
  assert_true(shards.replicated);
  tess_finalize(ctx);
}

UNIT_MAIN
