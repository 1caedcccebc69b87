/* Running one stage of a plan: its loans, its scratch, and the phases of each round. */
#include "move/stage.h"

#include "core/integer.h"

/* On the CPU a round is about as large as the last cache. In a smaller one, packing would overwrite
 * lines that a peer has just read, which is slow. */
enum { CACHED_ROUND_BYTES = 16 << 20, ROUND_BYTES_PER_RANK = 256 << 10 };

typedef enum phase { PACKING, SENDING, BORROWING, RECEIVING, AWAITING_RETURNS } phase;

typedef TESS_VECTOR(int) peer_list;

struct tess_stage_runner {
  const tess_move_environment *environment;
  tess_round round;
  tess_round local; /* for moves within the rank, which do not queue behind the others */
  bool carries;     /* some piece travels in messages */
  phase phase;
  tess_event *packed;
  tess_buffer *scratch;

  peer_list borrowers, lenders;
  int64_t borrowed; /* how many of the lenders' tiles are at hand */
  bool *listed;     /* by rank; all false between calls */
};

/* Lists each peer of the lent pieces once, and notes whether any piece is carried. */
static void list_peers(tess_stage_runner *runner, const tess_piece *pieces, int64_t count,
                       peer_list *peers) {
  peers->count = 0;
  for (int64_t i = 0; i < count; i++) {
    const tess_route route = tess_round_route(&runner->round, &pieces[i]);
    runner->carries |= route == TESS_ROUTE_CARRIED;
    if (route != TESS_ROUTE_LENT || runner->listed[pieces[i].peer]) continue;
    runner->listed[pieces[i].peer] = true;
    *TESS_APPEND(*peers) = pieces[i].peer;
  }
  for (int64_t i = 0; i < peers->count; i++) runner->listed[peers->items[i]] = false;
}

static void lend_to_all(tess_stage_runner *runner) {
  tess_shared_memory *shared = runner->environment->comm->shared_memory;
  const tess_move_side *source = runner->round.work.source;
  for (int64_t i = 0; i < runner->borrowers.count; i++) {
    tess_shared_memory_offer(shared, runner->borrowers.items[i], source->buffer, &source->tile);
  }
}

static bool borrow_all(tess_stage_runner *runner) {
  tess_shared_memory *shared = runner->environment->comm->shared_memory;
  for (; runner->borrowed < runner->lenders.count; runner->borrowed++) {
    const int peer = runner->lenders.items[runner->borrowed];
    if (!tess_shared_memory_acquire(shared, peer, &runner->round.loans[peer])) return false;
  }
  return true;
}

static void give_all_back(tess_stage_runner *runner) {
  tess_shared_memory *shared = runner->environment->comm->shared_memory;
  for (int64_t i = 0; i < runner->lenders.count; i++) {
    tess_shared_memory_release(shared, runner->lenders.items[i]);
  }
  runner->lenders.count = 0;
}

static bool all_returned(tess_stage_runner *runner) {
  tess_shared_memory *shared = runner->environment->comm->shared_memory;
  for (; runner->borrowers.count > 0; runner->borrowers.count--) {
    const int peer = runner->borrowers.items[runner->borrowers.count - 1];
    if (!tess_shared_memory_is_released(shared, peer)) return false;
  }
  return true;
}

static void reserve_scratch(tess_stage_runner *runner, int64_t bytes) {
  tess_device *device = runner->environment->device;
  if (runner->scratch && runner->scratch->bytes >= bytes) return;
  if (runner->scratch) {
    tess_device_follow(device, device->compute, tess_device_record(device, device->communication));
    tess_stage_release_scratch(runner);
    if (runner->round.staged) tess_device_reclaim(device); /* or both would count against the cap */
  }
  const tess_space space = runner->round.staged ? TESS_SPACE_PINNED : TESS_SPACE_DEVICE;
  runner->scratch = tess_buffer_create(device, space, bytes);
  if (bytes == 0) return;
  /* Work that was queued after the move began may still be using this memory. */
  tess_device_follow(device, device->communication, tess_device_record(device, device->compute));
}

void tess_stage_release_scratch(tess_stage_runner *runner) {
  tess_drop(TESS_TAKE(runner->scratch));
}

static int64_t round_bytes(const tess_move_environment *environment) {
  const int64_t cap = environment->settings->scratch_bytes;
  if (environment->device->backend) return cap;
  const int64_t for_all_ranks = ROUND_BYTES_PER_RANK * (int64_t)environment->comm->rank_count;
  return tess_least(cap, tess_most(CACHED_ROUND_BYTES, for_all_ranks));
}

void tess_stage_start(tess_stage_runner *runner, const tess_stage_work *work) {
  const tess_move_environment *environment = runner->environment;
  tess_round *round = &runner->round;
  tess_round_reset(round, work);
  runner->phase = PACKING;
  runner->carries = false;
  runner->borrowed = 0;
  list_peers(runner, work->stage->sends, work->stage->send_count, &runner->borrowers);
  lend_to_all(runner);
  list_peers(runner, work->stage->receives, work->stage->receive_count, &runner->lenders);
  if (runner->carries) {
    round->count = tess_stage_rounds(work->stage, round->size, round_bytes(environment));
    reserve_scratch(runner, tess_round_pack(round, NULL)); /* the first round is the largest */
  }
  tess_stage_count(environment, work, round->lends);
}

/* Ends the present phase of a round, unless it has to wait. Own and lent pieces are copied in the
 * first round, while its messages are on their way. */
static bool step(tess_stage_runner *runner) {
  tess_device *device = runner->environment->device;
  tess_transport *network = runner->environment->comm->network;
  tess_round *round = &runner->round;
  const bool plain = round->work.stage->terms == 1;
  const bool copies_own = plain && round->index == 0;
  switch (runner->phase) {
    case PACKING:
      if (!runner->carries) break;
      tess_round_pack(round, runner->scratch->data);
      if (round->staged) runner->packed = tess_device_record(device, round->queue);
      break;
    case SENDING:
      if (!tess_device_reached(device, &runner->packed)) return false;
      if (runner->carries) {
        network->exchange(network, &(tess_exchange){round->sends.items, round->receives.items,
                                                    round->sends.count, round->receives.count});
      }
      if (copies_own && !network->on_device) tess_round_copy(round, TESS_ROUTE_OWN);
      break;
    case BORROWING:
      if (!borrow_all(runner)) return false;
      if (plain && runner->lenders.count > 0) tess_round_copy(round, TESS_ROUTE_LENT);
      if (plain) give_all_back(runner);
      break;
    default:
      if (runner->carries && !network->finished(network)) return false;
      /* Nothing may be queued behind an NCCL call until the call itself is in the queue. */
      if (copies_own && network->on_device) tess_round_copy(round, TESS_ROUTE_OWN);
      if (!plain) tess_round_reduce(round);
      if (plain && runner->carries) tess_round_unpack(round);
      if (++round->index < round->count) {
        runner->phase = PACKING;
        return true;
      }
      give_all_back(runner);
  }
  runner->phase++;
  return true;
}

bool tess_stage_advance(tess_stage_runner *runner) {
  while (runner->phase != AWAITING_RETURNS) {
    if (!step(runner)) return false;
  }
  return all_returned(runner);
}

void tess_stage_run_locally(tess_stage_runner *runner, const tess_stage_work *work) {
  tess_round_reset(&runner->local, work);
  if (work->stage->terms == 1) {
    tess_round_copy(&runner->local, TESS_ROUTE_OWN);
  } else {
    tess_round_reduce(&runner->local);
  }
}

int64_t tess_stage_sent(const tess_stage *stage) {
  int64_t count = 0;
  for (int64_t i = 0; i < stage->send_count; i++) count += tess_shape_count(stage->sends[i].shape);
  return count;
}

void tess_stage_count(const tess_move_environment *environment, const tess_stage_work *work,
                      bool lends) {
  const tess_stage *stage = work->stage;
  const int64_t size = tess_dtype_size(work->dtype);
  tess_shared_memory *shared = environment->comm->shared_memory;
  tess_counters *counters = environment->counters;
  int64_t *carried =
      environment->comm->network->on_device ? &counters->nccl_bytes : &counters->mpi_bytes;
  counters->sent_bytes += tess_stage_sent(stage) * size;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const int peer = stage->receives[i].peer;
    const int64_t bytes = tess_shape_count(stage->receives[i].shape) * size;
    if (peer == environment->comm->rank) continue;
    counters->received_bytes += bytes;
    *(lends && tess_shared_memory_reaches(shared, peer) ? &counters->shared_bytes : carried) +=
        bytes;
  }
}

tess_stage_runner *tess_stage_runner_create(const tess_move_environment *environment) {
  tess_stage_runner *runner = TESS_NEW(tess_stage_runner, 1);
  runner->environment = environment;
  runner->round =
      (tess_round){.environment = environment,
                   .queue = environment->device->communication,
                   .staged = environment->device->backend && !environment->comm->network->on_device,
                   .loans = TESS_NEW(tess_strided, environment->comm->rank_count)};
  runner->local = (tess_round){.environment = environment, .queue = environment->device->compute};
  runner->listed = TESS_NEW(bool, environment->comm->rank_count);
  return runner;
}

void tess_stage_runner_free(tess_stage_runner *runner) {
  tess_stage_release_scratch(runner);
  tess_round_free_lists(&runner->round);
  tess_round_free_lists(&runner->local);
  free(runner->round.loans);
  free(runner->borrowers.items);
  free(runner->lenders.items);
  free(runner->listed);
  free(runner);
}
