/* The plan of each round of a schedule. */
#include "io/schedule/schedule.h"

/* Past this a plan is made again each time that it runs. Only tiles that cut every chunk into
 * thousands of pieces need so much. */
enum { KEPT_PLAN_BYTES = 24 << 20 };

/* Lists the pieces of the round's runs of one entry, from `at` on. Gives the end of those runs. */
static int64_t list_entry(const tess_schedule *schedule, int64_t at, int64_t stop,
                          tess_stage *stage) {
  const tess_channels *channels = &schedule->options.channels;
  const int64_t entry = schedule->runs.items[at].entry;
  TESS_OPEN_HOLDERS(holders, &schedule->entries[entry], channels->rank_count);
  const tess_local_shards shards =
      tess_local_shards_of(&holders, schedule->rank, channels->restores);
  for (; at < stop && schedule->runs.items[at].entry == entry; at++) {
    tess_pieces_list(&shards, &schedule->runs.items[at], stage);
  }
  return at;
}

static tess_plan *make_direct_plan(const tess_schedule *schedule,
                                   const tess_schedule_round *round) {
  tess_plan *plan = tess_plan_create_empty();
  tess_stage *stage = &plan->stages[0];
  if (round->first_run < round[1].first_run) {
    list_entry(schedule, round->first_run, round[1].first_run, stage);
  }
  for (int64_t i = 0; i < stage->send_count; i++) {
    tess_piece *piece = &stage->sends[i];
    piece->repeats = i > 0 && tess_piece_same_source(piece - 1, piece);
    if (!piece->repeats) stage->busiest += tess_shape_count(piece->shape);
  }
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (piece->peer != schedule->rank) stage->busiest += tess_shape_count(piece->shape);
  }
  return plan;
}

static tess_plan *make_joined_plan(const tess_schedule *schedule,
                                   const tess_schedule_round *round) {
  const bool restores = schedule->options.channels.restores;
  TESS_AUTO_FREE tess_stage *stages = TESS_NEW(tess_stage, round[1].first_run - round->first_run);
  TESS_AUTO_FREE tess_plan_part *parts = NULL;
  int64_t count = 0;
  for (int64_t at = round->first_run, blocks = 0; at < round[1].first_run;) {
    const tess_distribution *entry = &schedule->entries[schedule->runs.items[at].entry];
    stages[count].terms = 1;
    at = list_entry(schedule, at, round[1].first_run, &stages[count]);
    const tess_plan_part part = {.stage = &stages[count],
                                 .dtype = entry->dtype,
                                 .first_source = restores ? count : blocks,
                                 .first_target = restores ? blocks : count};
    *TESS_PUSH(parts, count) = part;
    blocks += entry->block_count;
  }
  tess_plan *plan = tess_plan_join(parts, count);
  for (int64_t i = 0; i < count; i++) {
    free(stages[i].receives);
    free(stages[i].sends);
  }
  return plan;
}

/* Its `busiest` is this rank's own load. */
static tess_plan *make_plan(const tess_schedule *schedule, const tess_schedule_round *round) {
  tess_plan *plan =
      (round->direct_entry >= 0 ? make_direct_plan : make_joined_plan)(schedule, round);
  plan->label = tess_format("chunks of a file");
  return plan;
}

/* A move is cut into as many slices on every rank, so the ranks have to know the largest load. */
void tess_schedule_plan_rounds(tess_schedule *schedule, tess_comm *comm) {
  TESS_AUTO_FREE int64_t *loads = TESS_NEW(int64_t, schedule->round_count);
  int64_t bytes = 0;
  for (int64_t i = 0; i < schedule->round_count; i++) {
    TESS_AUTO(tess_plan) plan = make_plan(schedule, &schedule->rounds[i]);
    const tess_stage *stage = &plan->stages[0];
    loads[i] = stage->busiest;
    bytes +=
        (int64_t)(sizeof *plan + (stage->receive_count + stage->send_count) * sizeof(tess_piece));
    if (bytes <= KEPT_PLAN_BYTES) schedule->rounds[i].plan = TESS_TAKE(plan);
  }
  tess_comm_all_reduce(comm, loads, schedule->round_count, TESS_MAX);
  for (int64_t i = 0; i < schedule->round_count; i++) {
    schedule->rounds[i].busiest = loads[i];
    if (schedule->rounds[i].plan) schedule->rounds[i].plan->stages[0].busiest = loads[i];
  }
}

const tess_plan *tess_schedule_plan(const tess_schedule *schedule, int64_t round) {
  if (schedule->rounds[round].plan) return tess_retain(schedule->rounds[round].plan);
  tess_plan *plan = make_plan(schedule, &schedule->rounds[round]);
  plan->stages[0].busiest = schedule->rounds[round].busiest;
  return plan;
}
