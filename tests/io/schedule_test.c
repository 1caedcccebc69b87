/* The schedules of all of some imagined ranks, each made alone, and then laid side by side. */
#include "io/schedule/schedule.h"

#include "harness/check.h"
#include "shard/draw.h"

enum { MOST_ENTRIES = 12, MIB = 1 << 20 };

typedef struct job {
  tess_context *ctx;
  int ranks;
  tess_distribution entries[MOST_ENTRIES];
  int count;
  tess_schedule **schedules;
} job;

static void keep_own_values(tess_comm *comm, int64_t *values, int64_t count,
                            tess_reduction reduction) {
  (void)comm, (void)values, (void)count, (void)reduction;
}

static tess_schedule *schedule_alone(const job *self, int rank, tess_schedule *kept,
                                     tess_schedule_options options) {
  tess_comm_link link = {.all_reduce = keep_own_values};
  tess_comm comm = {.link = &link, .rank = rank, .rank_count = self->ranks};
  options.channels.rank_count = self->ranks;
  if (options.channels.count == 0) options.channels.count = self->ranks;
  if (options.staging_bytes == 0) options.staging_bytes = TESS_STAGING_BYTES;
  return tess_schedule_for(&comm, kept, self->entries, self->count, &options);
}

static void schedule_all(job *self, tess_schedule_options options) {
  self->schedules = TESS_NEW(tess_schedule *, self->ranks);
  for (int rank = 0; rank < self->ranks; rank++) {
    self->schedules[rank] = schedule_alone(self, rank, NULL, options);
  }
}

static job begin_job(int ranks) { return (job){tess_imagine(ranks, 0), ranks}; }

static void end_job(job *self) {
  for (int rank = 0; self->schedules && rank < self->ranks; rank++)
    tess_drop(self->schedules[rank]);
  free(self->schedules);
  tess_finalize(self->ctx);
}
#define JOB __attribute__((cleanup(end_job))) job

static void add_array(job *self, tess_dtype dtype, tess_shape shape,
                      const tess_sharding *sharding) {
  self->entries[self->count++] = (tess_distribution){dtype,
                                                     shape,
                                                     sharding,
                                                     .holder = -1,
                                                     .moves_directly = true,
                                                     .block_count = 1,
                                                     .works_in_place = true};
}

/* Matrices: tiny ones, wide ones, and some whose rows are longer than a chunk. */
static job draw_job(uint64_t *seed) {
  static const int64_t widths[] = {90, 90000, 700000};
  job drawn = begin_job(1 + (int)draw_below(seed, 16));
  for (int64_t left = 1 + draw_below(seed, MOST_ENTRIES); left > 0; left--) {
    const int64_t width = widths[draw_below(seed, TESS_COUNT(widths))];
    const int64_t rows = draw_below(seed, width > 100000 ? 8 : 60);
    const tess_shape shape = TESS_SHAPE(rows, draw_below(seed, width));
    const tess_dtype dtype = draw_dtype(seed);
    add_array(&drawn, dtype, shape, draw_sharding(drawn.ctx, seed, shape, DRAW_PLAIN).sharding);
    drawn.entries[drawn.count - 1].works_in_place = draw_below(seed, 4) > 0;
  }
  return drawn;
}

static int64_t bytes_of(const tess_distribution *entry) {
  return tess_shape_count(entry->shape) * tess_dtype_size(entry->dtype);
}

static tess_flat_range elements_of(const tess_distribution *entry, tess_run run) {
  const int64_t size = tess_dtype_size(entry->dtype);
  return (tess_flat_range){
      run.chunk * MIB / size,
      tess_least(run.chunk_count * MIB, bytes_of(entry) - run.chunk * MIB) / size};
}

static tess_shard shard_of(const tess_distribution *entry, int rank) {
  tess_shard shard = {0};
  assert_ok(tess_sharding_shard(entry->sharding, entry->shape, rank, &shard));
  return shard;
}

/* How many elements of a range a rank holds, counted row by row. */
static int64_t share_of(const tess_distribution *entry, int rank, tess_flat_range range) {
  const tess_shard shard = shard_of(entry, rank);
  int64_t count = 0;
  for (int64_t row = shard.origin[0]; row < shard.origin[0] + shard.shape.dims[0]; row++) {
    const int64_t first = row * entry->shape.dims[1] + shard.origin[1];
    count += tess_most(0, tess_least(first + shard.shape.dims[1], range.start + range.count) -
                              tess_most(first, range.start));
  }
  return count;
}

/* The one rank that has a request for the chunk. */
static int channel_for(const job *self, int entry, int64_t chunk) {
  int found = -1;
  for (int rank = 0; rank < self->ranks; rank++) {
    const tess_placed_runs lists[] = {self->schedules[rank]->own, self->schedules[rank]->staged};
    for (int list = 0; list < TESS_COUNT(lists); list++) {
      for (int64_t i = 0; i < lists[list].count; i++) {
        const tess_placed_run *placed = &lists[list].items[i];
        const int64_t index = chunk - placed->run.chunk;
        if (placed->entry != entry || index < 0 || index >= placed->run.chunk_count) continue;
        assert_int_equal(found, -1);
        found = rank;
      }
    }
  }
  assert_true(found >= 0);
  return found;
}

TEST(the_owner_layout_picks_a_rank_that_holds_most_of_each_chunk) {
  for (uint64_t trial = 0; trial < 60; trial++) {
    uint64_t seed = trial;
    JOB drawn = draw_job(&seed);
    schedule_all(&drawn, (tess_schedule_options){.channels.layout = TESS_LAYOUT_OWNER});
    for (int i = 0; i < drawn.count; i++) {
      const tess_distribution *entry = &drawn.entries[i];
      for (int64_t chunk = 0; chunk * MIB < bytes_of(entry); chunk++) {
        const tess_flat_range range = elements_of(entry, (tess_run){chunk, 1});
        const int64_t share = share_of(entry, channel_for(&drawn, i, chunk), range);
        for (int rank = 0; rank < drawn.ranks; rank++)
          assert_true(share_of(entry, rank, range) <= share);
      }
    }
  }
}

TEST(balanced_channels_differ_by_at_most_the_largest_chunk) {
  for (uint64_t trial = 0; trial < 200; trial++) {
    uint64_t seed = trial;
    JOB drawn = draw_job(&seed);
    const int channels = trial % 2 ? drawn.ranks : 1 + (int)draw_below(&seed, drawn.ranks);
    schedule_all(&drawn, (tess_schedule_options){.channels.count = channels});
    int64_t lines[DRAW_MAX_RANKS] = {0};
    int64_t largest = 0;
    for (int i = 0; i < drawn.count; i++) {
      for (int64_t chunk = 0, left = bytes_of(&drawn.entries[i]); left > 0; chunk++, left -= MIB) {
        const int64_t chunk_lines = (tess_least(left, MIB) + 4095) / 4096;
        lines[channel_for(&drawn, i, chunk) * channels / drawn.ranks] += chunk_lines;
        largest = tess_most(largest, chunk_lines);
      }
    }
    for (int rank = 0; rank < drawn.ranks; rank++) {
      assert_memory_equal(lines, drawn.schedules[rank]->channel_lines, channels * sizeof *lines);
    }
    for (int a = 0; a < channels; a++) {
      for (int b = 0; b < channels; b++) assert_true(lines[a] - lines[b] <= largest);
    }
  }
}

/* The row-major position in the entry of a corner in a rank's tile. */
static int64_t position_in_tile(const tess_distribution *entry, int rank,
                                const tess_corner *corner) {
  const tess_shard shard = shard_of(entry, rank);
  return (shard.origin[0] + corner->start[0]) * entry->shape.dims[1] + shard.origin[1] +
         corner->start[1];
}

/* The same for a corner in a channel's staging, by the request that has that byte. */
static int64_t position_in_staging(const tess_schedule *schedule, int64_t round, int64_t index,
                                   const tess_corner *corner) {
  const tess_distribution *entry = &schedule->entries[index];
  const int64_t at = corner->offset + corner->start[0] * entry->shape.dims[1] + corner->start[1];
  const tess_schedule_round *listed = &schedule->rounds[round];
  for (int64_t i = listed->first_request; i < listed[1].first_request; i++) {
    const tess_placed_run *placed = &schedule->staged.items[i];
    const tess_flat_range range = elements_of(entry, placed->run);
    const int64_t skipped = at - placed->offset / tess_dtype_size(entry->dtype);
    if (placed->entry == index && skipped >= 0 && skipped < range.count)
      return range.start + skipped;
  }
  return -1;
}

/* A joined plan numbers the blocks of the round's entries in their order. */
static int64_t entry_of_block(const tess_schedule *schedule, int64_t round, int64_t block) {
  const tess_staged_run *run = &schedule->runs.items[schedule->rounds[round].first_run];
  for (; block > 0; run++) block -= run[1].entry != run->entry;
  return run->entry;
}

/* Checks that each piece that `rank` receives is the next that its peer sends it, and lands where
 * it came from in the entry. Gives the number of their elements. */
static int64_t check_receives(const job *self, int rank, int64_t round) {
  const tess_schedule *schedule = self->schedules[rank];
  const bool restores = schedule->options.channels.restores;
  const tess_stage *stage = &schedule->rounds[round].plan->stages[0];
  int64_t next_send[DRAW_MAX_RANKS] = {0};
  int64_t elements = 0;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *received = &stage->receives[i];
    const tess_schedule *peer = self->schedules[received->peer];
    const tess_piece *sent = received;
    if (peer != schedule) {
      const tess_stage *theirs = &peer->rounds[round].plan->stages[0];
      int64_t *next = &next_send[peer->rank];
      while (*next < theirs->send_count && theirs->sends[*next].peer != rank) ++*next;
      assert_true(*next < theirs->send_count);
      sent = &theirs->sends[(*next)++];
    }
    const int64_t index = entry_of_block(schedule, round, received->target.block);
    const tess_distribution *entry = &self->entries[index];
    assert_int_equal(entry_of_block(peer, round, sent->source.block), index);
    assert_memory_equal(sent->shape.dims, received->shape.dims, 2 * sizeof(int64_t));
    assert_int_equal(restores ? position_in_staging(peer, round, index, &sent->source)
                              : position_in_tile(entry, peer->rank, &sent->source),
                     restores ? position_in_tile(entry, rank, &received->target)
                              : position_in_staging(schedule, round, index, &received->target));
    elements += tess_shape_count(received->shape);
  }
  return elements;
}

/* A save brings a rank the chunks of its channel, and a restore its tiles. */
static int64_t elements_wanted(const job *self, int rank) {
  const tess_schedule *schedule = self->schedules[rank];
  const bool restores = schedule->options.channels.restores;
  int64_t count = 0;
  for (int i = 0; restores && i < self->count; i++) {
    count += tess_shape_count(shard_of(&self->entries[i], rank).shape);
  }
  const tess_placed_runs *runs = restores ? &schedule->own : &schedule->staged;
  for (int64_t i = 0; i < runs->count; i++) {
    const int64_t elements =
        elements_of(&self->entries[runs->items[i].entry], runs->items[i].run).count;
    count += restores ? -elements : elements;
  }
  return count;
}

TEST(plans_that_the_ranks_make_alone_fit_together_within_the_staging) {
  for (uint64_t trial = 0; trial < 200; trial++) {
    uint64_t seed = trial;
    JOB drawn = draw_job(&seed);
    const bool restores = trial % 2;
    const int64_t staging = (4 + 4 * draw_below(&seed, 10)) * MIB;
    const int channels =
        restores || trial % 4 ? drawn.ranks : 1 + (int)draw_below(&seed, drawn.ranks);
    schedule_all(&drawn,
                 (tess_schedule_options){
                     {.count = channels, .layout = trial % 6 == 0, .restores = restores}, staging});
    int64_t unreceived = 0;
    for (int rank = 0; rank < drawn.ranks; rank++) {
      const tess_schedule *schedule = drawn.schedules[rank];
      int64_t elements = 0;
      for (int64_t round = 0; round < schedule->round_count; round++) {
        const tess_schedule_round *listed = &schedule->rounds[round];
        const tess_stage *stage = &listed->plan->stages[0];
        elements += check_receives(&drawn, rank, round);
        unreceived += stage->send_count;
        for (int64_t i = 0; i < stage->receive_count; i++)
          unreceived -= stage->receives[i].peer != rank;
        assert_true(listed[1].bytes_before - listed->bytes_before <= staging / 4);
      }
      assert_int_equal(elements, elements_wanted(&drawn, rank));
    }
    assert_int_equal(unreceived, 0);
  }
}

TEST(even_rows_stay_with_their_rank_on_thousands_of_ranks) {
  enum { RANKS = 4096 };
  JOB rows = begin_job(RANKS);
  add_array(&rows, TESS_F32, TESS_SHAPE(RANKS * 192, 4096), tess_sharding_split(rows.ctx, 0));
  for (int rank = 0; rank < RANKS; rank += 273) {
    TESS_AUTO(tess_schedule)
    schedule = schedule_alone(&rows, rank, NULL, (tess_schedule_options){0});
    assert_int_equal(schedule->round_count, 0);
    assert_int_equal(schedule->own.count, 1);
    assert_int_equal(schedule->own.items->run.chunk, 3 * rank);
    assert_int_equal(schedule->own.items->run.chunk_count, 3);
  }
}

static void assert_nothing_moves(const job *self) {
  for (int rank = 0; rank < self->ranks; rank++)
    assert_int_equal(self->schedules[rank]->runs.count, 0);
}

TEST(holders_that_are_one_chunk_apart_keep_their_chunks) {
  JOB rows = begin_job(3);
  add_array(&rows, TESS_U8, TESS_SHAPE(5, MIB), tess_sharding_parse(rows.ctx, "named(r=3; r)"));
  add_array(&rows, TESS_U8, TESS_SHAPE(2, MIB), tess_sharding_single(rows.ctx, 2));
  schedule_all(&rows, (tess_schedule_options){0});
  assert_nothing_moves(&rows);
}

TEST(what_every_rank_holds_evens_out_what_only_one_does) {
  JOB mixed = begin_job(2);
  add_array(&mixed, TESS_U8, TESS_SHAPE(40, MIB), tess_sharding_replicated(mixed.ctx));
  add_array(&mixed, TESS_U8, TESS_SHAPE(40, MIB), tess_sharding_single(mixed.ctx, 0));
  schedule_all(&mixed, (tess_schedule_options){0});
  assert_nothing_moves(&mixed);
}

TEST(replicas_share_the_writing_of_their_tile) {
  for (tess_channel_layout layout = TESS_LAYOUT_BALANCED; layout <= TESS_LAYOUT_OWNER; layout++) {
    JOB mesh = begin_job(8);
    add_array(&mesh, TESS_U8, TESS_SHAPE(128, MIB),
              tess_sharding_parse(mesh.ctx, "named(data=4,model=2; model)"));
    schedule_all(&mesh, (tess_schedule_options){.channels.layout = layout});
    assert_nothing_moves(&mesh);
    for (int rank = 0; rank < 8; rank++)
      assert_int_equal(mesh.schedules[0]->channel_lines[rank], 16 * 256);
  }
}

TEST(the_columns_of_a_band_of_rows_stay_among_its_ranks) {
  JOB mesh = begin_job(8);
  add_array(&mesh, TESS_U8, TESS_SHAPE(512, MIB / 4),
            tess_sharding_parse(mesh.ctx, "named(data=2,model=4; data,model)"));
  schedule_all(&mesh, (tess_schedule_options){0});
  for (int64_t chunk = 0; chunk < 128; chunk++)
    assert_int_equal(channel_for(&mesh, 0, chunk) / 4, chunk / 64);
}

/* Only a round of one array can be read in place. */
TEST(large_arrays_have_rounds_of_their_own_and_the_small_ones_between_them_share_one) {
  JOB mixed = begin_job(2);
  for (int i = 0; i < MOST_ENTRIES; i++) {
    add_array(&mixed, TESS_F32, TESS_SHAPE(i % 2 ? 768 : 3, 768),
              tess_sharding_split(mixed.ctx, 1));
  }
  TESS_AUTO(tess_schedule) schedule = schedule_alone(&mixed, 0, NULL, (tess_schedule_options){0});
  assert_int_equal(schedule->round_count, 1 + MOST_ENTRIES / 2);
  assert_int_equal(schedule->rounds[0].direct_entry, -1);
  for (int round = 1; round < schedule->round_count; round++) {
    assert_int_equal(schedule->rounds[round].direct_entry, 2 * round - 1);
  }
}

TEST(a_schedule_serves_again_only_for_the_same_entries_and_options) {
  JOB rows = begin_job(4);
  add_array(&rows, TESS_F32, TESS_SHAPE(50, 9000), tess_sharding_split(rows.ctx, 0));
  const tess_distribution first = rows.entries[0];
  TESS_AUTO(tess_schedule) kept = schedule_alone(&rows, 1, NULL, (tess_schedule_options){0});
  for (int change = 0; change < 10; change++) {
    tess_distribution *entry = &rows.entries[0];
    *entry = first;
    entry->sharding = tess_sharding_split(rows.ctx, change == 1);
    if (change == 2) entry->dtype = TESS_F64;
    if (change == 3) entry->shape = TESS_SHAPE(9000, 50);
    if (change == 4) entry->works_in_place = false;
    if (change == 5) entry->moves_directly = false;
    const tess_schedule_options options = {
        {.count = change == 6 ? 2 : 0, .layout = change == 7, .restores = change == 8},
        change == 9 ? MIB : 0};
    TESS_AUTO(tess_schedule) next = schedule_alone(&rows, 1, kept, options);
    assert_int_equal(next == kept, change == 0);
  }
}

UNIT_MAIN
