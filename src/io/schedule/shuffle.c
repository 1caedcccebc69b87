/* Binding a schedule to memory, and running its rounds. */
#include "io/schedule/shuffle.h"

#include "device/staging.h"

typedef struct tess_shuffle_round {
  tess_buffer *buffer;
  tess_move *move;
} shuffle_round;

static tess_requests requests_of(const tess_shuffle *shuffle, const tess_placed_runs *placed) {
  const tess_requests requests = {TESS_NEW(tess_request, placed->count), placed->count};
  for (int64_t i = 0; i < placed->count; i++) {
    requests.items[i].entry = shuffle->sources[placed->items[i].entry].entry;
    requests.items[i].run = placed->items[i].run;
  }
  return requests;
}

static tess_schedule *schedule_of(tess_context *ctx, const tess_entry_source *sources,
                                  int64_t count, const tess_shuffle_options *options) {
  TESS_AUTO_FREE tess_distribution *entries = TESS_NEW(tess_distribution, count);
  for (int64_t i = 0; i < count; i++) {
    entries[i] = tess_source_distribution(ctx, &sources[i], options->schedule.channels.restores,
                                          options->stages_all);
  }
  tess_schedule **kept = options->kept;
  tess_schedule *schedule =
      tess_schedule_for(ctx->comm, kept ? *kept : NULL, entries, count, &options->schedule);
  if (kept) {
    tess_drop(*kept);
    *kept = tess_retain(schedule);
  }
  return schedule;
}

tess_shuffle *tess_shuffle_create(tess_context *ctx, tess_entry_source *sources, int64_t count,
                                  const tess_shuffle_options *options) {
  tess_schedule *schedule = schedule_of(ctx, sources, count, options);
  tess_shuffle *shuffle = TESS_NEW(tess_shuffle, 1);
  *shuffle = (tess_shuffle){ctx, schedule, sources,
                            .rounds = TESS_NEW(shuffle_round, schedule->round_count)};
  shuffle->own = requests_of(shuffle, &schedule->own);
  shuffle->staged = requests_of(shuffle, &schedule->staged);
  for (int64_t i = 0; i < shuffle->own.count; i++) {
    const tess_placed_run *placed = &schedule->own.items[i];
    char *block = tess_source_block(ctx, &sources[placed->entry], placed->block).tile.data;
    if (block) shuffle->own.items[i].data = block + placed->offset;
  }
  return shuffle;
}

void tess_shuffle_release(tess_shuffle *shuffle, int64_t round, int64_t own) {
  const tess_schedule *schedule = shuffle->schedule;
  const int64_t stop =
      tess_least(schedule->rounds[round].least_entry,
                 own < schedule->own.count ? schedule->own.items[own].entry : INT64_MAX);
  while (shuffle->released < stop) tess_source_clear(&shuffle->sources[shuffle->released++]);
}

void tess_shuffle_free(tess_shuffle *shuffle) {
  const int64_t round_count = shuffle->schedule->round_count;
  for (int64_t round = 0; round < round_count; round++) tess_shuffle_close(shuffle, round);
  tess_shuffle_release(shuffle, round_count, shuffle->own.count);
  tess_drop(shuffle->schedule);
  free(shuffle->sources);
  free(shuffle->own.items);
  free(shuffle->staged.items);
  free(shuffle->rounds);
  free(shuffle);
}

void tess_shuffle_open(tess_shuffle *shuffle, int64_t round) {
  const tess_schedule *schedule = shuffle->schedule;
  const tess_schedule_round *listed = &schedule->rounds[round];
  tess_buffer *buffer = shuffle->rounds[round].buffer = tess_buffer_create(
      shuffle->ctx->device, TESS_SPACE_PINNED, listed[1].bytes_before - listed->bytes_before);
  for (int64_t i = listed->first_request; i < listed[1].first_request; i++) {
    shuffle->staged.items[i].data = buffer->data + schedule->staged.items[i].offset;
  }
}

/* A rank that has no piece of the round may have let go of the array already. */
static tess_move *begin_direct(const tess_shuffle *shuffle, const tess_plan *plan, int64_t round) {
  const tess_schedule *schedule = shuffle->schedule;
  const int64_t index = schedule->rounds[round].direct_entry;
  const tess_distribution *entry = &schedule->entries[index];
  const tess_array *array = shuffle->sources[index].array;
  tess_buffer *buffer = shuffle->rounds[round].buffer;
  const tess_move_side sides[2] = {
      array ? tess_array_side(array) : (tess_move_side){.pooled = true},
      {.buffer = buffer,
       .tile = tess_strided_row_major(buffer->data, entry->shape),
       .pooled = true}};
  const bool restores = schedule->options.channels.restores;
  return tess_move_begin(shuffle->ctx->executor, plan, entry->dtype, &sides[restores],
                         &sides[!restores]);
}

static tess_move *begin_joined(const tess_shuffle *shuffle, const tess_plan *plan, int64_t round) {
  const tess_schedule *schedule = shuffle->schedule;
  const tess_schedule_round *listed = &schedule->rounds[round];
  tess_buffer *buffer = shuffle->rounds[round].buffer;
  TESS_AUTO_FREE tess_move_block *held = NULL;
  TESS_AUTO_FREE tess_move_block *staging = NULL;
  int64_t held_count = 0;
  int64_t staging_count = 0;
  for (int64_t at = listed->first_run; at < listed[1].first_run; at++) {
    const int64_t index = schedule->runs.items[at].entry;
    if (at > listed->first_run && index == schedule->runs.items[at - 1].entry) continue;
    const tess_distribution *entry = &schedule->entries[index];
    for (int64_t i = 0; i < entry->block_count; i++) {
      *TESS_PUSH(held, held_count) = tess_source_block(shuffle->ctx, &shuffle->sources[index], i);
    }
    *TESS_PUSH(staging, staging_count) = (tess_move_block){
        tess_strided_row_major(buffer->data, entry->shape), entry->dtype, buffer->space, buffer};
  }
  const tess_move_blocks sides[2] = {{held, held_count}, {staging, staging_count}};
  const bool restores = schedule->options.channels.restores;
  return tess_move_begin_joined(shuffle->ctx->executor, plan, sides[restores], sides[!restores]);
}

void tess_shuffle_begin(tess_shuffle *shuffle, int64_t round) {
  const tess_plan *plan = tess_schedule_plan(shuffle->schedule, round);
  const bool is_direct = shuffle->schedule->rounds[round].direct_entry >= 0;
  shuffle->rounds[round].move = (is_direct ? begin_direct : begin_joined)(shuffle, plan, round);
  tess_drop(plan);
}

void tess_shuffle_await(tess_shuffle *shuffle, int64_t round) {
  tess_move_wait(shuffle->rounds[round].move);
  tess_drop(TESS_TAKE(shuffle->rounds[round].move));
  tess_device_finish(shuffle->ctx->device);
}

void tess_shuffle_close(tess_shuffle *shuffle, int64_t round) {
  tess_drop(TESS_TAKE(shuffle->rounds[round].move));
  tess_drop(TESS_TAKE(shuffle->rounds[round].buffer));
}

typedef struct chunk_checksum {
  int64_t chunk; /* among the file's */
  uint64_t checksum;
} chunk_checksum;

uint64_t *tess_shuffle_gather_checksums(const tess_shuffle *shuffle, tess_comm *comm,
                                        const tess_manifest *manifest) {
  const tess_requests lanes[] = {shuffle->own, shuffle->staged};
  TESS_AUTO_FREE chunk_checksum *mine = NULL;
  int64_t count = 0;
  for (int lane = 0; lane < TESS_COUNT(lanes); lane++) {
    for (int64_t i = 0; i < lanes[lane].count; i++) {
      const tess_request *request = &lanes[lane].items[i];
      for (int64_t k = 0; k < request->run.chunk_count; k++) {
        *TESS_PUSH(mine, count) = (chunk_checksum){
            request->entry->first_chunk + request->run.chunk + k, request->checksums[k]};
      }
    }
  }
  __attribute__((cleanup(tess_gathered_clear))) tess_gathered gathered =
      tess_comm_gather_varying(comm, mine, count * (int64_t)sizeof *mine, 0);
  if (comm->rank != 0) return NULL;
  const chunk_checksum *all = (const void *)gathered.data;
  uint64_t *checksums = TESS_NEW(uint64_t, manifest->chunk_count);
  for (int64_t i = 0; i < gathered.offsets[comm->rank_count] / (int64_t)sizeof *all; i++) {
    checksums[all[i].chunk] = all[i].checksum;
  }
  return checksums;
}
