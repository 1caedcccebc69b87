/* Dealing tiles to channels, for imagined ranks, against a count of every element's holder. */
#include "io/deal.h"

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

static void free_dealing(tess_dealing *dealing) {
  free(dealing->ranks);
  free(dealing->lines);
}
#define DEALING __attribute__((cleanup(free_dealing))) tess_dealing

/* Row by row, for two axes. */
static int64_t share_of(const tess_holding *holding, int rank, tess_stretch stretch) {
  tess_shard shard;
  assert_ok(tess_sharding_shard(holding->sharding, holding->shape, rank, &shard));
  int64_t count = 0;
  for (int64_t row = shard.origin[0]; row < shard.origin[0] + shard.shape.dims[0]; row++) {
    const int64_t first = row * holding->shape.dims[1] + shard.origin[1];
    count += tess_most(0, tess_least(first + shard.shape.dims[1], stretch.start + stretch.count) -
                              tess_most(first, stretch.start));
  }
  return count;
}

enum { MOST_HOLDINGS = 12 };
typedef struct drawn_state {
  tess_entry entries[MOST_HOLDINGS];
  tess_holding holdings[MOST_HOLDINGS];
  int count;
} drawn_state;

static void draw_state(tess_context *ctx, uint64_t *seed, drawn_state *state) {
  state->count = 1 + (int)draw_below(seed, MOST_HOLDINGS);
  for (int i = 0; i < state->count; i++) {
    const int64_t rows = draw_below(seed, 60);
    const tess_shape shape = TESS_SHAPE(rows, draw_below(seed, draw_below(seed, 2) ? 90000 : 90));
    state->entries[i] = (tess_entry){.dtype = draw_dtype(seed), .shape = shape};
    state->holdings[i] = (tess_holding){&state->entries[i], shape,
                                        draw_sharding(ctx, seed, shape, DRAW_PLAIN).sharding, -1};
  }
}

TEST(the_owner_layout_picks_a_rank_that_holds_most_of_each_tile) {
  for (uint64_t trial = 0; trial < 100; trial++) {
    uint64_t seed = trial;
    const int ranks = 1 + (int)draw_below(&seed, 12);
    tess_context *ctx = tess_imagine(ranks, 0);
    drawn_state state;
    draw_state(ctx, &seed, &state);
    DEALING dealing = tess_deal_tiles(state.holdings, state.count,
                                      (tess_channels){ranks, ranks, TESS_LAYOUT_OWNER});
    const int *dealt = dealing.ranks;
    for (const tess_holding *held = state.holdings; held < state.holdings + state.count; held++) {
      for (int64_t tile = 0; tile < tess_entry_tiles(held->entry); tile++, dealt++) {
        const tess_stretch stretch = tess_run_stretch(held->entry, (tess_run){tile, 1});
        const int64_t share = share_of(held, *dealt, stretch);
        for (int rank = 0; rank < ranks; rank++)
          assert_true(share_of(held, rank, stretch) <= share);
        assert_int_equal(tess_holding_share(held, *dealt, stretch).count, share);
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
    DEALING dealing = tess_deal_tiles(state.holdings, state.count,
                                      (tess_channels){ranks, channels, TESS_LAYOUT_BALANCED});
    int64_t lines[24] = {0};
    int64_t largest = 0;
    const int *dealt = dealing.ranks;
    for (const tess_entry *entry = state.entries; entry < state.entries + state.count; entry++) {
      for (int64_t left = tess_entry_bytes(entry); left > 0; left -= 1 << 20) {
        const int64_t tile_lines = (tess_least(left, 1 << 20) + 4095) / 4096;
        lines[*dealt++ * channels / ranks] += tile_lines;
        largest = tess_most(largest, tile_lines);
      }
    }
    assert_memory_equal(lines, dealing.lines, channels * sizeof *lines);
    assert_true(spread_of(lines, channels) <= largest);
    tess_finalize(ctx);
  }
}

TEST(even_rows_stay_with_their_ranks_on_thousands_of_ranks) {
  enum { RANKS = 4096 };
  tess_context *ctx = tess_imagine(RANKS, 8);
  const tess_entry entry = {.dtype = TESS_F32, .shape = TESS_SHAPE(RANKS * 192, 4096)};
  tess_holding holding = {&entry, entry.shape, tess_sharding_split(ctx, 0), -1};
  DEALING dealing = tess_deal_tiles(&holding, 1, (tess_channels){RANKS, RANKS});
  for (int tile = 0; tile < 3 * RANKS; tile++) assert_int_equal(dealing.ranks[tile], tile / 3);
  assert_false(holding.replicated);
  tess_finalize(ctx);
}

TEST(replicas_share_the_writing_and_write_each_tile_once) {
  tess_context *ctx = tess_imagine(4, 0);
  const tess_entry entry = {.dtype = TESS_U8, .shape = TESS_SHAPE(64, 1 << 20)};
  tess_holding holding = {&entry, entry.shape, tess_sharding_replicated(ctx), -1};
  DEALING dealing = tess_deal_tiles(&holding, 1, (tess_channels){4, 4, TESS_LAYOUT_OWNER});
  for (int channel = 0; channel < 4; channel++) assert_int_equal(dealing.lines[channel], 16 * 256);
  assert_true(holding.replicated);
  tess_finalize(ctx);
}

UNIT_MAIN
