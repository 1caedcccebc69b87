/* Running one stage of a plan: its offers to neighbours, its scratch, and each round's phases. */
#include "move/stage.h"

#include "comm/link/dry_link.h"
#include "core/integer.h"
#include "device/segments.h"

/* On the CPU a round is about as large as the last cache. In a smaller one, packing would overwrite
 * lines that a peer has just read, which is slow. */
enum { CACHED_ROUND_BYTES = 16 << 20, ROUND_BYTES_PER_RANK = 256 << 10, MOST_CAST_BYTES = 8 << 20 };

/* On the CPU, measuring a small stage and taking its scratch from the pool would cost as much as
 * its messages do. The runner has this much of its own for those that no neighbour reads. It lies
 * in a huge page, as the pool does, since MPI has the kernel pin each page of a message. */
enum { OWN_SCRATCH_BYTES = 256 << 10 };

typedef enum phase { PACKING, SENDING, ACQUIRING, RECEIVING, FINISHING, AWAITING_RELEASES } phase;

/* Neighbours, of which the first `done` need no more waiting for. */
typedef struct peer_list {
  TESS_VECTOR(int) peers;
  int64_t done;
} peer_list;

struct tess_stage_runner {
  const tess_move_environment *environment;
  tess_dry_counters *dry; /* NULL unless this is a dry run */
  tess_round round;
  tess_round local; /* for moves within the rank, which do not queue behind the others */
  phase phase;
  bool has_messages; /* of any route, and so scratch and rounds */
  bool uses_network;
  int64_t network_bytes; /* of its messages both ways, with room to align each; unless joined */
  tess_event *awaited;   /* work in the queue that the next phase needs on the host */

  tess_segment own_scratch; /* or with no data */
  bool in_own_scratch;
  tess_buffer *scratch, *mirror, *cast_buffer;
  /* Neighbours read a round's packed messages while the next round is packed, so such rounds take
   * turns in two halves of the scratch. This is where the second begins, or 0. */
  int64_t second_half;
  int64_t outgrown_bytes; /* of pinned scratch, since the host last waited for the GPU */

  peer_list readers, owners;
  bool *listed; /* by rank; all false between calls */
};

/* Lists each neighbour among the pieces' peers once, and notes the routes that are in use. */
static inline void list_peers(tess_stage_runner *runner, const tess_piece *pieces, int64_t count,
                              peer_list *list) {
  list->peers.count = list->done = 0;
  for (int64_t i = 0; i < count; i += 1 + pieces[i].followers) {
    const tess_route route = tess_round_route(&runner->round, &pieces[i]);
    if (route == TESS_ROUTE_NETWORK) {
      runner->uses_network = true;
      runner->network_bytes +=
          tess_piece_bytes(&pieces[i], runner->round.work.size) + TESS_PIECE_ALIGNMENT;
    }
    runner->has_messages |= route == TESS_ROUTE_NETWORK || route == TESS_ROUTE_PACKED;
    if (route != runner->round.near || runner->listed[pieces[i].peer]) continue;
    runner->listed[pieces[i].peer] = true;
    *TESS_APPEND(list->peers) = pieces[i].peer;
  }
  for (int64_t i = 0; i < list->peers.count; i++) runner->listed[list->peers.items[i]] = false;
}

static void offer_to_all(tess_stage_runner *runner, const tess_buffer *buffer,
                         const tess_strided *tile) {
  peer_list *readers = &runner->readers;
  for (int64_t i = 0; i < readers->peers.count; i++) {
    tess_shared_memory_offer(runner->environment->comm->shared_memory, readers->peers.items[i],
                             buffer, tile);
  }
  readers->done = 0;
}

static bool all_have_released(tess_stage_runner *runner) {
  tess_shared_memory *shared = runner->environment->comm->shared_memory;
  for (peer_list *readers = &runner->readers; readers->done < readers->peers.count;
       readers->done++) {
    if (!tess_shared_memory_is_released(shared, readers->peers.items[readers->done])) return false;
  }
  return true;
}

static bool acquire_all(tess_stage_runner *runner) {
  tess_shared_memory *shared = runner->environment->comm->shared_memory;
  for (peer_list *owners = &runner->owners; owners->done < owners->peers.count; owners->done++) {
    const int peer = owners->peers.items[owners->done];
    if (!tess_shared_memory_acquire(shared, peer, &runner->round.offers[peer])) return false;
  }
  return true;
}

/* A tile is offered once for the whole stage, and packed messages anew in each round. */
static void release_all(tess_stage_runner *runner) {
  peer_list *owners = &runner->owners;
  for (int64_t i = 0; i < owners->peers.count; i++) {
    tess_shared_memory_release(runner->environment->comm->shared_memory, owners->peers.items[i]);
  }
  owners->done = 0;
  if (runner->round.near == TESS_ROUTE_IN_PLACE) owners->peers.count = 0;
}

/* Pinned memory is free again only once the GPU has passed it. The host waits for that only if the
 * buffers that were outgrown would take the new one past the cap. */
static void reserve(tess_stage_runner *runner, tess_buffer **buffer, tess_space space,
                    int64_t bytes) {
  tess_device *device = runner->environment->device;
  if (*buffer && (*buffer)->bytes >= bytes) return;
  if (*buffer) {
    tess_device_follow(device, device->compute, tess_device_record(device, device->communication));
    if (space == TESS_SPACE_PINNED) runner->outgrown_bytes += (*buffer)->bytes;
    tess_drop(TESS_TAKE(*buffer));
    if (space == TESS_SPACE_PINNED &&
        runner->outgrown_bytes + bytes > runner->environment->settings->scratch_bytes) {
      tess_device_reclaim(device);
      runner->outgrown_bytes = 0;
    }
  }
  *buffer = tess_buffer_create(device, space, bytes);
  if (bytes == 0) return;
  /* Work that was queued after the move began may still be using this memory. */
  tess_device_follow(device, device->communication, tess_device_record(device, device->compute));
}

void tess_stage_release_scratch(tess_stage_runner *runner) {
  runner->outgrown_bytes = 0;
  if (runner->scratch) tess_drop(TESS_TAKE(runner->scratch));
  if (runner->mirror) tess_drop(TESS_TAKE(runner->mirror));
  if (runner->cast_buffer) tess_drop(TESS_TAKE(runner->cast_buffer));
  runner->round.on_device.cast_buffer = NULL;
}

/* A joined plan leaves an eighth of the cap for casts, and an eighth for
 * the padding of its messages. */
int64_t tess_stage_count_rounds(const tess_move_environment *environment,
                                const tess_stage_work *work) {
  const bool is_joined = work->dtype == TESS_NO_DTYPE;
  int64_t bytes = environment->settings->scratch_bytes;
  if (is_joined) bytes -= bytes / 4;
  if (environment->comm->shared_memory && !work->pooled) bytes /= 2;
  if (!environment->device->backend) {
    const int64_t for_all_ranks = ROUND_BYTES_PER_RANK * (int64_t)environment->comm->rank_count;
    bytes = tess_least(bytes, tess_most(CACHED_ROUND_BYTES, for_all_ranks));
  }
  return tess_stage_rounds(work->stage, is_joined ? 1 : work->size, bytes);
}

static bool fits_own_scratch(const tess_stage_runner *runner) {
  return runner->own_scratch.data && runner->round.near == TESS_ROUTE_IN_PLACE &&
         runner->round.count == 1 && runner->network_bytes <= OWN_SCRATCH_BYTES;
}

static void reserve_scratch(tess_stage_runner *runner) {
  tess_device *device = runner->environment->device;
  tess_round *round = &runner->round;
  const int64_t bytes = tess_round_pack(round, NULL, NULL);
  runner->second_half = round->packed.count > 0 && round->index + 1 < round->end ? bytes : 0;
  reserve(runner, &runner->scratch, round->staged ? TESS_SPACE_PINNED : TESS_SPACE_DEVICE,
          runner->second_half + bytes);
  if (!round->work.pageable) return;
  if (!round->staged) reserve(runner, &runner->mirror, TESS_SPACE_PINNED, bytes);
  /* The last stage's kernels may still be reading where the host is about to pack. */
  runner->awaited = tess_device_record(device, device->communication);
}

void tess_stage_start(tess_stage_runner *runner, const tess_stage_work *work) {
  const tess_move_environment *environment = runner->environment;
  tess_round *round = &runner->round;
  tess_round_reset(round, work);
  runner->phase = PACKING;
  runner->uses_network = false;
  runner->network_bytes = 0;
  runner->has_messages = work->pageable;
  list_peers(runner, work->stage->sends, work->stage->send_count, &runner->readers);
  if (round->near == TESS_ROUTE_IN_PLACE)
    offer_to_all(runner, work->source->buffer, &work->source->tile);
  list_peers(runner, work->stage->receives, work->stage->receive_count, &runner->owners);
  if (work->casts && environment->device->backend) {
    reserve(runner, &runner->cast_buffer, TESS_SPACE_DEVICE,
            tess_least(environment->settings->scratch_bytes / 8, MOST_CAST_BYTES));
    round->on_device.cast_buffer = runner->cast_buffer;
  }
  if (runner->has_messages) {
    if (!work->rounds) round->end = round->count = tess_stage_count_rounds(environment, work);
    runner->in_own_scratch = fits_own_scratch(runner);
    if (!runner->in_own_scratch) reserve_scratch(runner);
  }
  if (round->index == 0) tess_stage_count(environment, work, environment->comm->shared_memory);
}

static bool pack(tess_stage_runner *runner) {
  tess_device *device = runner->environment->device;
  tess_round *round = &runner->round;
  if (runner->in_own_scratch) {
    tess_round_pack(round, runner->own_scratch.data, NULL);
    return true;
  }
  if (!tess_device_reached(device, &runner->awaited)) return false;
  char *scratch = runner->scratch->data;
  if (round->index % 2 == 1 && runner->second_half) scratch += runner->second_half;
  tess_round_pack(round, scratch,
                  round->work.pageable && !round->staged ? runner->mirror->data : scratch);
  if (round->staged) runner->awaited = tess_device_record(device, device->communication);
  return true;
}

/* Neighbours get their offers first, since an exchange over a caller's link blocks. */
static bool send_messages(tess_stage_runner *runner) {
  tess_transport *network = runner->environment->comm->network;
  const tess_round *round = &runner->round;
  if (!tess_device_reached(runner->environment->device, &runner->awaited)) return false;
  if (round->near == TESS_ROUTE_PACKED) {
    if (!all_have_released(runner)) return false;
    offer_to_all(runner, runner->scratch, &(tess_strided){round->offered});
  }
  if (runner->uses_network) {
    network->exchange(network, &(tess_exchange){round->sends.items, round->receives.items,
                                                round->sends.count, round->receives.count});
  }
  return true;
}

static void read_neighbours(tess_stage_runner *runner) {
  tess_round *round = &runner->round;
  if (round->near == TESS_ROUTE_PACKED) {
    tess_round_unpack(round, TESS_ROUTE_PACKED);
  } else {
    tess_round_copy(round, TESS_ROUTE_IN_PLACE);
  }
  release_all(runner);
}

static void unpack_received(tess_stage_runner *runner) {
  tess_device *device = runner->environment->device;
  if (runner->round.lands_in_scratch) tess_round_unpack(&runner->round, TESS_ROUTE_NETWORK);
  if (!runner->round.work.pageable) return;
  tess_round_unpack(&runner->round, TESS_ROUTE_OWN);
  runner->awaited = tess_device_record(device, device->communication);
}

static void reduce_received(tess_stage_runner *runner) {
  tess_round *round = &runner->round;
  tess_round_reduce(round);
  if (round->near == TESS_ROUTE_PACKED || round->index + 1 == round->end) release_all(runner);
}

/* Ends the present phase of a round, unless it has to wait. Pieces that need no message are copied
 * in the first round, while its messages are on their way. */
static bool end_phase(tess_stage_runner *runner) {
  tess_transport *network = runner->environment->comm->network;
  tess_round *round = &runner->round;
  const bool plain = round->work.stage->terms == 1 && !round->work.rounds;
  const bool copies_own = plain && round->index == 0;
  switch (runner->phase) {
    case PACKING:
      if (runner->has_messages && !pack(runner)) return false;
      break;
    case SENDING:
      if (runner->has_messages && !send_messages(runner)) return false;
      if (copies_own && !network->on_device) tess_round_copy(round, TESS_ROUTE_OWN);
      break;
    case ACQUIRING:
      if (!acquire_all(runner)) return false;
      if (plain && runner->owners.peers.count > 0) read_neighbours(runner);
      break;
    case RECEIVING:
      if (runner->uses_network && !network->finished(network)) return false;
      /* Nothing may be queued behind an NCCL call until the call itself is in the queue. */
      if (copies_own && network->on_device) tess_round_copy(round, TESS_ROUTE_OWN);
      if (!plain) reduce_received(runner);
      if (plain && runner->has_messages) unpack_received(runner);
      break;
    default:
      if (round->work.pageable) {
        if (!tess_device_reached(runner->environment->device, &runner->awaited)) return false;
        tess_round_unpack_on_host(round);
      }
      if (++round->index == round->end) break;
      runner->phase = PACKING;
      return true;
  }
  runner->phase++;
  return true;
}

/* All that a dry run does with a stage, once it has its scratch and has been counted. */
static void count_crossing(const tess_stage_runner *runner) {
  const tess_stage_work *work = &runner->round.work;
  const int *nodes = runner->environment->comm->topology->nodes;
  for (int64_t i = 0; i < work->stage->receive_count; i++) {
    const tess_piece *piece = &work->stage->receives[i];
    if (nodes[piece->peer] == nodes[runner->round.rank]) continue;
    runner->dry->crossing_bytes += tess_piece_bytes(piece, work->size);
  }
}

bool tess_stage_advance(tess_stage_runner *runner) {
  if (runner->dry && runner->round.index == 0) count_crossing(runner);
  if (runner->dry) return true;
  while (runner->phase != AWAITING_RELEASES) {
    if (!end_phase(runner)) return false;
  }
  return all_have_released(runner);
}

void tess_stage_run_locally(tess_stage_runner *runner, const tess_stage_work *work) {
  tess_round_reset(&runner->local, work);
  if (work->stage->terms == 1) {
    tess_round_copy(&runner->local, TESS_ROUTE_OWN);
  } else {
    tess_round_reduce(&runner->local);
  }
}

int64_t tess_stage_sent(const tess_stage_work *work) {
  int64_t bytes = 0;
  for (int64_t i = 0; i < work->stage->send_count; i++)
    bytes += tess_piece_bytes(&work->stage->sends[i], work->size);
  return bytes;
}

void tess_stage_count(const tess_move_environment *environment, const tess_stage_work *work,
                      const tess_shared_memory *shared) {
  tess_counters *counters = environment->counters;
  int64_t *by_network =
      environment->comm->network->on_device ? &counters->nccl_bytes : &counters->mpi_bytes;
  counters->sent_bytes += tess_stage_sent(work);
  for (int64_t i = 0; i < work->stage->receive_count; i++) {
    const tess_piece *piece = &work->stage->receives[i];
    if (piece->peer == environment->comm->rank) continue;
    const int64_t bytes = tess_piece_bytes(piece, work->size);
    counters->received_bytes += bytes;
    *(shared && tess_shared_memory_reaches(shared, piece->peer) ? &counters->shared_bytes
                                                                : by_network) += bytes;
  }
}

tess_stage_runner *tess_stage_runner_create(const tess_move_environment *environment) {
  const tess_device *device = environment->device;
  const tess_comm *comm = environment->comm;
  tess_stage_runner *runner = TESS_NEW(tess_stage_runner, 1);
  runner->environment = environment;
  runner->dry = tess_dry_counters_of(comm);
  runner->round = (tess_round){.rank = comm->rank,
                               .nodes = comm->shared_memory ? comm->topology->nodes : NULL,
                               .staged = device->backend && !comm->network->on_device,
                               .on_device = {device->kernels, device->communication},
                               .on_host = {device->host_kernels},
                               .offers = TESS_NEW(tess_strided, comm->rank_count)};
  runner->local = (tess_round){.rank = comm->rank, .on_device = {device->kernels, device->compute}};
  runner->own_scratch.bytes = TESS_HUGE_PAGE;
  if (!device->backend) tess_segment_map(&runner->own_scratch, -1, true);
  runner->listed = TESS_NEW(bool, comm->rank_count);
  return runner;
}

void tess_stage_runner_free(tess_stage_runner *runner) {
  tess_stage_release_scratch(runner);
  tess_round_free_lists(&runner->round);
  tess_round_free_lists(&runner->local);
  free(runner->round.offers);
  free(runner->readers.peers.items);
  free(runner->owners.peers.items);
  if (runner->own_scratch.data) tess_segment_unmap(&runner->own_scratch);
  free(runner->listed);
  free(runner);
}
