/* The queue of moves. Each runs as one native collective where it can, and else stage by stage. */
#include "move/executor.h"

#include <string.h>
#include <xxhash.h>

#include "comm/link/dry_link.h"
#include "core/dtype.h"
#include "move/node_sums.h"
#include "move/peers.h"
#include "move/stage.h"
#include "shard/two_levels.h"

static const char WAITING_FOR[] = "the ranks that it trades tiles with";

/* How far behind the first move of the queue one may be, and still overtake it. */
enum { MOST_OVERTAKEN = 4 };

struct tess_move {
  tess_handle handle;
  tess_executor *executor;
  const tess_plan *plan;
  tess_dtype dtype;                        /* none for a joined plan */
  bool flat, source_pooled, target_pooled; /* as the sides say */
  bool casts, pageable;                    /* as in tess_stage_work */
  bool native;
  bool yields;     /* later moves may overtake it */
  bool batched;    /* it is not yet in the queue */
  bool joins_last; /* it is of one batch with the move before it */
  int stages_started;
  tess_node_sums *sums; /* while the summing stages of a plan in two levels run; or NULL */
  int64_t sum_round, sum_rounds;
  bool issued;       /* done or, on a GPU, all in the communication queue */
  bool concluded;    /* the compute queue follows it, and it holds nothing */
  tess_event *start; /* the compute queue when it began, until the other queue follows that */
  tess_event *event; /* its end, from when it is issued until it is concluded */
  char *name;        /* for the observer, or NULL */
  tess_move *next;
  int64_t source_count, block_count;
  tess_move_block blocks[]; /* the source's, and then the target's */
};

struct tess_executor {
  tess_move_environment environment;
  tess_move_observer observer; /* all zero for none */
  tess_stage_runner *runner;
  tess_move *first, *last; /* not yet issued */
  /* A later one that runs beside the first, or NULL; and its runner, or NULL until there is one. */
  tess_move *overtaking;
  tess_stage_runner *second_runner;
  int lane;                       /* the network's, for the first move */
  bool has_changed;               /* the queue, since it was last searched for such a move */
  bool *peer_marks;               /* for tess_peers_overlap */
  TESS_VECTOR(tess_move *) batch; /* held */
  bool batches;
  TESS_VECTOR(tess_collective) calls;
  int64_t unconcluded;
  bool advancing;
  uint64_t *groups; /* hashes of those that a native collective has been begun for */
  int64_t group_count;
  tess_move *spare; /* the record of a move between two tiles, for the next one; or NULL */
};

static tess_stage_work work_of(const tess_move *move, int stage) {
  const tess_move_block *target = move->blocks + move->source_count;
  const tess_dtype dtype = tess_stage_dtype(move->plan, stage, move->dtype);
  return (tess_stage_work){.stage = &move->plan->stages[stage],
                           .dtype = dtype,
                           .size = tess_dtype_size(dtype),
                           .reduction = move->plan->reduction,
                           .source = stage == 0 ? move->blocks : target,
                           .target = target,
                           .pooled = stage == 0 ? move->source_pooled : move->target_pooled,
                           .casts = move->casts,
                           .pageable = move->pageable};
}

static void conclude(tess_move *move) {
  if (move->concluded) return;
  tess_executor *executor = move->executor;
  tess_device *device = executor->environment.device;
  move->concluded = true;
  tess_device_follow(device, device->compute, TESS_TAKE(move->event));
  for (int64_t i = 0; i < move->block_count; i++) tess_drop(move->blocks[i].buffer);
  tess_drop(move->plan);
  if (--executor->unconcluded > 0) return;
  tess_stage_release_scratch(executor->runner);
  if (executor->second_runner) tess_stage_release_scratch(executor->second_runner);
}

static void destroy_move(void *self) {
  tess_move *move = self;
  conclude(move);
  free(move->name);
  if (move->block_count == 2 && !move->executor->spare) {
    move->executor->spare = move;
  } else {
    free(move);
  }
}

/* NCCL and MPI add in an order that follows each group's hardware, so twin groups' sums of more
 * than two floats would differ. The stages add in one order everywhere. */
static bool would_part_replicas(const tess_move *move) {
  const tess_plan *plan = move->plan;
  return plan->group.has_twin && plan->group.size > 2 && plan->reduction == TESS_SUM &&
         tess_dtype_is_float(move->dtype);
}

/* NCCL rounds a 16-bit sum after each term. The stages add in f32, and round once. */
static bool would_round_parts(const tess_move *move) {
  const tess_plan *plan = move->plan;
  return plan->stages[0].terms > 2 && tess_dtype_widened(move->dtype) != move->dtype;
}

/* Within a node, reading the peers in place beats any collective, and a pair of hosts has no better
 * way than one exchange. The members decide alike. */
static bool suits_native(const tess_move_environment *environment, const tess_move *move) {
  const tess_collective_group *group = &move->plan->group;
  tess_shared_memory *shared = environment->comm->shared_memory;
  bool all_near = shared && move->source_pooled;
  const int least_size = environment->comm->network->on_device ? 2 : 3;
  if (group->size < least_size || !move->flat) return false;
  if (all_near && environment->comm->local_count == environment->comm->rank_count) return false;
  /* A native sum takes its terms in an order of its own, which may vary along the tile. */
  const bool rounds = move->plan->stages[0].terms > 1 && tess_dtype_is_float(move->dtype);
  if (rounds && environment->settings->reproducible) return false;
  if (environment->device->backend && !environment->comm->network->on_device) return false;
  if (would_part_replicas(move) || would_round_parts(move)) return false;
  bool any_data = false;
  for (int i = 0; i < group->size; i++) {
    all_near = all_near && tess_shared_memory_reaches(shared, group->ranks[i]);
    any_data = any_data || group->counts[i] > 0;
  }
  return any_data && !all_near;
}

static tess_collective collective_of(const tess_move *move) {
  const tess_plan *plan = move->plan;
  const bool is_root = plan->group.own == plan->group.root;
  const bool has_source = is_root || plan->pattern != TESS_PATTERN_BROADCAST;
  const bool has_target = is_root || plan->pattern != TESS_PATTERN_REDUCE;
  return (tess_collective){.pattern = plan->pattern,
                           .reduction = plan->reduction,
                           .dtype = move->dtype,
                           .group = &plan->group,
                           .source = has_source ? move->blocks[0].tile.data : NULL,
                           .target = has_target ? move->blocks[1].tile.data : NULL};
}

/* The members of a group answer alike, since groups are disjoint. */
static bool can_join(const tess_move *first, const tess_move *later) {
  if (!later || !later->joins_last || !later->native) return false;
  const tess_collective_group *a = &first->plan->group, *b = &later->plan->group;
  return a->size == b->size && memcmp(a->ranks, b->ranks, (size_t)a->size * sizeof *a->ranks) == 0;
}

static void follow_start(const tess_move_environment *environment, tess_move *move) {
  if (!move->start) return;
  tess_device_follow(environment->device, environment->device->communication,
                     TESS_TAKE(move->start));
}

/* Returns how many moves it started, from `first` on. */
static int64_t start_collectives(tess_executor *executor, tess_move *first) {
  tess_transport *network = executor->environment.comm->network;
  const tess_collective call = collective_of(first);
  if (!network->collectives || !can_join(first, first->next)) {
    return network->collective(network, &call);
  }
  executor->calls.count = 0;
  *TESS_APPEND(executor->calls) = call;
  for (tess_move *move = first->next; can_join(first, move); move = move->next) {
    follow_start(&executor->environment, move);
    *TESS_APPEND(executor->calls) = collective_of(move);
  }
  return network->collectives(network, executor->calls.items, executor->calls.count);
}

static void start_native(tess_executor *executor, tess_move *move) {
  const tess_move_environment *environment = &executor->environment;
  const int64_t started = start_collectives(executor, move);
  move->native = started > 0;
  for (int64_t i = 0; i < started; i++, move = move->next) {
    move->stages_started = move->plan->stage_count;
    environment->counters->native_moves++;
    for (int stage = 0; stage < move->plan->stage_count; stage++) {
      const tess_stage_work work = work_of(move, stage);
      tess_stage_count(environment, &work, NULL);
    }
  }
}

/* The node sums share the cap with the runner's scratch, so that starts afresh. */
static void begin_node_sums(const tess_move_environment *environment, tess_move *move,
                            tess_stage_runner *runner) {
  tess_stage_work between = work_of(move, 1);
  between.pooled = true;
  move->sum_rounds = tess_stage_count_rounds(environment, &between);
  tess_stage_release_scratch(runner);
  move->sums = tess_node_sums_create(environment->device, &move->plan->stages[0], between.dtype,
                                     move->sum_rounds);
}

/* Starts the next stage, or returns false if there is none. The two summing stages of a plan in two
 * levels start once for each of their rounds. */
static bool start_next(const tess_move_environment *environment, tess_move *move,
                       tess_stage_runner *runner) {
  if (move->plan->has_node_sums && move->stages_started == 0) {
    begin_node_sums(environment, move, runner);
  } else if (move->sums && move->stages_started == TESS_SUMMING_STAGES) {
    if (++move->sum_round < move->sum_rounds) {
      move->stages_started = 0;
    } else {
      tess_node_sums_free(TESS_TAKE(move->sums));
    }
  }
  if (move->stages_started == move->plan->stage_count) return false;
  const int stage = move->stages_started++;
  tess_stage_work work = work_of(move, stage);
  if (move->sums) {
    *(stage == 0 ? &work.target : &work.source) =
        tess_node_sums_blocks(move->sums, move->sum_round);
    work.pooled |= stage == 1;
    work.only_round = move->sum_round;
    work.rounds = move->sum_rounds;
  }
  tess_stage_start(runner, &work);
  return true;
}

static bool issue(tess_executor *executor, tess_move *move) {
  const tess_move_environment *environment = &executor->environment;
  const bool overtakes = move != executor->first;
  tess_stage_runner *runner = overtakes ? executor->second_runner : executor->runner;
  tess_transport *network = environment->comm->network;
  if (network->choose_lane) network->choose_lane(network, executor->lane ^ overtakes);
  follow_start(environment, move);
  if (move->native && move->stages_started == 0) start_native(executor, move);
  if (move->native) return network->finished(network);
  while (move->stages_started == 0 || tess_stage_advance(runner)) {
    if (!start_next(environment, move, runner)) return true;
  }
  return false;
}

/* Takes a move that has been issued out of the queue. */
static void retire(tess_executor *executor, tess_move *move) {
  tess_device *device = executor->environment.device;
  tess_move *before = NULL;
  for (tess_move *at = executor->first; at != move; at = at->next) before = at;
  *(before ? &before->next : &executor->first) = move->next;
  if (executor->last == move) executor->last = before;
  executor->has_changed = true;
  move->issued = true;
  move->event = tess_device_record(device, device->communication);
  /* In a dry run a move holds its buffers until it is waited for, as on a rank whose peers lag. */
  if (!move->event && !tess_dry_counters_of(executor->environment.comm)) conclude(move);
  tess_drop(move);
}

/* Two ranks take the moves between them in order, and so do the members of a native collective,
 * which may pass messages between any two of them. */
static bool must_follow(const tess_move *later, const tess_move *earlier) {
  const tess_executor *executor = later->executor;
  return (later->native && earlier->native) ||
         tess_peers_overlap(earlier->plan, later->plan, executor->environment.comm->rank,
                            executor->peer_marks);
}

/* A GPU has one queue for all moves, so there they keep their order. */
static tess_move *find_overtaker(const tess_executor *executor) {
  const tess_comm *comm = executor->environment.comm;
  if (executor->environment.device->backend || !comm->network->choose_lane) return NULL;
  tess_move *later = executor->first;
  for (int passed = 0; passed < MOST_OVERTAKEN && later->yields && later->next; passed++) {
    later = later->next;
    const tess_move *earlier = executor->first;
    while (earlier != later && !must_follow(later, earlier)) earlier = earlier->next;
    if (earlier == later) return later;
  }
  return NULL;
}

/* While the first move waits. Returns whether another one has been issued. */
static bool overtake(tess_executor *executor) {
  if (!executor->overtaking && executor->has_changed) {
    executor->overtaking = find_overtaker(executor);
    executor->has_changed = false;
  }
  if (!executor->overtaking) return false;
  if (!executor->second_runner) {
    executor->second_runner = tess_stage_runner_create(&executor->environment);
  }
  if (!issue(executor, executor->overtaking)) return false;
  retire(executor, TESS_TAKE(executor->overtaking));
  return true;
}

void tess_executor_advance(tess_executor *executor) {
  if (!executor->first || executor->advancing) return;
  executor->advancing = true;
  while (executor->first) {
    if (executor->first == executor->overtaking) { /* it takes its runner and its lane along */
      tess_stage_runner *idle = executor->runner;
      executor->runner = executor->second_runner;
      executor->second_runner = idle;
      executor->lane ^= 1;
      executor->overtaking = NULL;
    }
    if (issue(executor, executor->first)) {
      retire(executor, executor->first);
    } else if (!overtake(executor)) {
      break;
    }
  }
  executor->advancing = false;
}

static void advance_from_wait(void *executor) { tess_executor_advance(executor); }

static bool is_idle(void *executor) { return !((tess_executor *)executor)->first; }

void tess_executor_drain(tess_executor *executor) {
  tess_comm_wait(executor->environment.comm, is_idle, executor, WAITING_FOR);
}

/* Connecting a group blocks, so it must happen where all members are at the same call: now. */
static void drain_before_new_group(tess_executor *executor, const tess_collective_group *group) {
  const uint64_t hash = XXH3_64bits(group->ranks, (size_t)group->size * sizeof *group->ranks);
  for (int64_t i = 0; i < executor->group_count; i++) {
    if (executor->groups[i] == hash) return;
  }
  *TESS_PUSH(executor->groups, executor->group_count) = hash;
  tess_executor_drain(executor);
}

static void announce(const tess_move_observer *observer, tess_move *move) {
  const tess_plan *plan = move->plan;
  const char *pattern = tess_pattern_name(plan->pattern);
  const char *label = plan->label ? plan->label : "boxes";
  move->name = move->dtype
                   ? tess_format("%s of %s %s", pattern, tess_dtype_name(move->dtype), label)
                   : tess_format("%s of %s", pattern, label);
  int64_t sent = 0;
  for (int stage = 0; stage < plan->stage_count; stage++) {
    const tess_stage_work work = work_of(move, stage);
    sent += tess_stage_sent(&work);
  }
  observer->begins(observer->owner, plan, move->name, sent);
}

static tess_move *create_move(tess_executor *executor, const tess_plan *plan, int64_t source_count,
                              int64_t target_count) {
  const int64_t block_count = source_count + target_count;
  tess_move *move = block_count == 2 ? TESS_TAKE(executor->spare) : NULL;
  if (!move) move = tess_allocate(1, sizeof *move + (size_t)block_count * sizeof *move->blocks);
  *move = (tess_move){.handle = tess_handle_make(destroy_move),
                      .executor = executor,
                      .plan = plan,
                      .source_count = source_count,
                      .block_count = block_count};
  return move;
}

/* The queue takes the caller's reference. */
static void append(tess_executor *executor, tess_move *move) {
  if (move->native) drain_before_new_group(executor, &move->plan->group);
  *(executor->first ? &executor->last->next : &executor->first) = move;
  executor->last = move;
  executor->has_changed = true;
}

static void start_queued(tess_executor *executor) {
  tess_executor_advance(executor);
  if (executor->environment.comm->link->blocks) tess_executor_drain(executor); /* see link.h */
}

static void queue_batch(tess_executor *executor) {
  for (int64_t i = 0; i < executor->batch.count; i++) {
    tess_move *move = executor->batch.items[i];
    move->batched = false;
    move->joins_last = i > 0;
    append(executor, move);
  }
  executor->batch.count = 0;
  start_queued(executor);
}

void tess_executor_begin_batch(tess_executor *executor) { executor->batches = true; }

void tess_executor_end_batch(tess_executor *executor) {
  executor->batches = false;
  queue_batch(executor);
}

static tess_move *enqueue(tess_move *move) {
  tess_executor *executor = move->executor;
  const tess_move_environment *environment = &executor->environment;
  const tess_move_observer *observer = &executor->observer;
  if (observer->begins) announce(observer, move);
  tess_retain(move->plan);
  for (int64_t i = 0; i < move->block_count; i++) tess_retain(move->blocks[i].buffer);
  environment->counters->moves++;
  executor->unconcluded++;
  move->native = suits_native(environment, move);
  move->start = tess_device_record(environment->device, environment->device->compute);
  move->batched = executor->batches;
  if (move->batched) {
    *TESS_APPEND(executor->batch) = tess_retain(move);
  } else {
    append(executor, tess_retain(move));
    start_queued(executor);
  }
  if (observer->ends) observer->ends(observer->owner);
  return move;
}

static tess_move_block block_of_side(const tess_move_side *side, tess_dtype dtype) {
  const tess_space space = side->buffer ? side->buffer->space : TESS_SPACE_DEVICE;
  return (tess_move_block){side->tile, dtype, space, side->buffer};
}

tess_move *tess_move_begin(tess_executor *executor, const tess_plan *plan, tess_dtype dtype,
                           const tess_move_side *source, const tess_move_side *target) {
  const bool reproducible = executor->environment.settings->reproducible;
  if (tess_two_levels_suit(plan->in_two_levels, dtype, reproducible)) plan = plan->in_two_levels;
  tess_move *move = create_move(executor, plan, 1, 1);
  move->dtype = dtype;
  move->flat = source->flat && target->flat;
  move->source_pooled = source->pooled;
  move->target_pooled = target->pooled;
  move->blocks[0] = block_of_side(source, dtype);
  move->blocks[1] = block_of_side(target, dtype);
  if (plan->pattern > TESS_PATTERN_LOCAL) return enqueue(move);
  for (int stage = 0; stage < plan->stage_count; stage++) {
    const tess_stage_work work = work_of(move, stage);
    tess_stage_run_locally(executor->runner, &work);
  }
  move->issued = move->concluded = true;
  return move;
}

static void note_block(tess_move *move, const tess_piece *piece, int64_t number) {
  move->casts |= move->blocks[number].dtype != piece->dtype;
  move->pageable |= move->blocks[number].space == TESS_SPACE_PAGEABLE;
}

tess_move *tess_move_begin_joined(tess_executor *executor, const tess_plan *plan,
                                  tess_move_blocks source, tess_move_blocks target) {
  tess_move *move = create_move(executor, plan, source.count, target.count);
  for (int64_t i = 0; i < source.count; i++) move->blocks[i] = source.items[i];
  for (int64_t i = 0; i < target.count; i++) move->blocks[source.count + i] = target.items[i];
  const tess_stage *stage = &plan->stages[0];
  for (int64_t i = 0; i < stage->send_count; i++)
    note_block(move, &stage->sends[i], stage->sends[i].source.block);
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    note_block(move, piece, source.count + piece->target.block);
    if (piece->peer == executor->environment.comm->rank)
      note_block(move, piece, piece->source.block);
  }
  return enqueue(move);
}

static bool is_issued(void *move) { return ((tess_move *)move)->issued; }

void tess_move_let_overtake(tess_move *move) { move->yields = true; }

void tess_move_wait(tess_move *move) {
  if (move->batched) queue_batch(move->executor);
  if (!move->issued) {
    const tess_move_observer *observer = &move->executor->observer;
    if (observer->waits) observer->waits(observer->owner, move->name);
    tess_comm_wait(move->executor->environment.comm, is_issued, move, WAITING_FOR);
    if (observer->ends) observer->ends(observer->owner);
  }
  conclude(move);
}

void tess_move_run(tess_executor *executor, const tess_plan *plan, tess_dtype dtype,
                   const tess_move_side *source, const tess_move_side *target) {
  tess_move *move = tess_move_begin(executor, plan, dtype, source, target);
  tess_move_wait(move);
  tess_drop(move);
}

tess_executor *tess_executor_create(const tess_move_environment *environment,
                                    const tess_move_observer *observer) {
  tess_executor *executor = TESS_NEW(tess_executor, 1);
  executor->environment = *environment;
  if (observer) executor->observer = *observer;
  executor->runner = tess_stage_runner_create(&executor->environment);
  executor->peer_marks = TESS_NEW(bool, environment->comm->rank_count);
  environment->comm->progress = advance_from_wait;
  environment->comm->progress_owner = executor;
  return executor;
}

void tess_executor_free(tess_executor *executor) {
  if (!executor) return;
  executor->environment.comm->progress = NULL;
  tess_stage_runner_free(executor->runner);
  if (executor->second_runner) tess_stage_runner_free(executor->second_runner);
  free(executor->batch.items);
  free(executor->calls.items);
  free(executor->peer_marks);
  free(executor->groups);
  free(executor->spare);
  free(executor);
}
