/* Messages and native collectives over MPI, all non-blocking so that every wait has a deadline. */
#include "comm/transport/mpi_transport.h"

#include <limits.h>
#include <string.h>

#include "comm/link/mpi_link.h"
#include "core/clock.h"
#include "core/dtype.h"
#include "core/integer.h"

enum { SMALL_SHARE_BYTES = 1024, LANES = 2 };

typedef struct connected_group {
  int size;
  int *ranks;
  MPI_Comm comm;
} connected_group;

typedef struct mpi_transport {
  tess_transport table;
  tess_comm *comm;
  MPI_Comm world; /* apart from the context's, since moves overlap its small exchanges */
  int64_t scratch_bytes;
  connected_group *groups;
  int64_t group_count;

  tess_mpi_requests lanes[LANES];
  tess_mpi_requests *requests; /* the chosen lane's */

  /* The collective under way, which goes a chunk at a time. */
  tess_collective call;
  const tess_mpi_requests *call_lane;
  MPI_Comm call_comm;
  int64_t started, total; /* elements */
  int *counts, *offsets;
  void *unspread; /* the chunk of an all-reduce that only the first member has yet, or NULL */
  int unspread_count;
} mpi_transport;

static MPI_Request *new_request(mpi_transport *mpi, int64_t bytes) {
  return tess_mpi_add_request(mpi->requests, bytes);
}

static void exchange(tess_transport *self, const tess_exchange *messages) {
  mpi_transport *mpi = (mpi_transport *)self;
  tess_mpi_start_exchange(mpi->requests, messages, mpi->world);
}

/* MPI_Comm_create_group blocks with no deadline, so the members first see that all have come. */
static void meet(mpi_transport *mpi, const tess_collective_group *group) {
  for (int distance = 1; distance < group->size; distance *= 2) {
    const int to = group->ranks[(group->own + distance) % group->size];
    const int from = group->ranks[(group->own + group->size - distance) % group->size];
    TESS_MPI(MPI_Irecv(NULL, 0, MPI_BYTE, from, TESS_TAG_MEETING, mpi->world, new_request(mpi, 0)));
    TESS_MPI(MPI_Isend(NULL, 0, MPI_BYTE, to, TESS_TAG_MEETING, mpi->world, new_request(mpi, 0)));
    tess_comm_wait(mpi->comm, tess_mpi_requests_complete, mpi->requests,
                   "the other ranks of a mesh axis");
  }
}

static MPI_Comm connect_group(mpi_transport *mpi, const tess_collective_group *group) {
  const size_t bytes = (size_t)group->size * sizeof *group->ranks;
  for (int64_t i = 0; i < mpi->group_count; i++) {
    const connected_group *known = &mpi->groups[i];
    if (known->size == group->size && !memcmp(known->ranks, group->ranks, bytes))
      return known->comm;
  }
  meet(mpi, group);
  MPI_Group all;
  MPI_Group members;
  connected_group made = {group->size, tess_duplicate(group->ranks, 1, bytes)};
  TESS_MPI(MPI_Comm_group(mpi->world, &all));
  TESS_MPI(MPI_Group_incl(all, group->size, group->ranks, &members));
  TESS_MPI(MPI_Comm_create_group(mpi->world, members, 0, &made.comm));
  TESS_MPI(MPI_Comm_set_errhandler(made.comm, MPI_ERRORS_RETURN));
  TESS_MPI(MPI_Group_free(&members));
  TESS_MPI(MPI_Group_free(&all));
  *TESS_PUSH(mpi->groups, mpi->group_count) = made;
  return made.comm;
}

static bool reduces(tess_pattern pattern) {
  return pattern == TESS_PATTERN_ALL_REDUCE || pattern == TESS_PATTERN_REDUCE_SCATTER ||
         pattern == TESS_PATTERN_REDUCE;
}

/* MPI has no 16-bit floats, lets a NaN lose a maximum, and in some builds saturates narrow sums. */
static MPI_Datatype type_of(const tess_collective *call) {
  const bool sums = call->reduction == TESS_SUM;
  if (!reduces(call->pattern)) {
    MPI_Datatype by_size[] = {MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
                              MPI_C_DOUBLE_COMPLEX};
    return by_size[__builtin_ctzll((uint64_t)tess_dtype_size(call->dtype))];
  }
  switch (call->dtype) {
    case TESS_F32: return sums ? MPI_FLOAT : MPI_DATATYPE_NULL;
    case TESS_F64: return sums ? MPI_DOUBLE : MPI_DATATYPE_NULL;
    case TESS_I32: return sums ? MPI_UINT32_T : MPI_INT32_T;
    case TESS_I64: return sums ? MPI_UINT64_T : MPI_INT64_T;
    default: return MPI_DATATYPE_NULL;
  }
}

/* A reduction takes up to twice its size in temporary memory. */
static int64_t chunk_elements(const mpi_transport *mpi, const tess_collective *call) {
  const int64_t bytes = reduces(call->pattern) ? mpi->scratch_bytes / 2 : INT_MAX;
  return tess_clamp(bytes / tess_dtype_size(call->dtype), 1, INT_MAX);
}

static void start_chunk(mpi_transport *mpi) {
  const tess_collective *call = &mpi->call;
  const tess_collective_group *group = call->group;
  const int count = (int)tess_least(mpi->total - mpi->started, chunk_elements(mpi, call));
  const int64_t skipped = mpi->started * tess_dtype_size(call->dtype);
  char *source = call->source ? (char *)call->source + skipped : NULL;
  char *target = call->target ? (char *)call->target + skipped : NULL;
  MPI_Datatype type = type_of(call);
  MPI_Op op = tess_mpi_operation(call->reduction);
  MPI_Comm comm = mpi->call_comm;
  MPI_Request *request = new_request(mpi, count * tess_dtype_size(call->dtype));
  mpi->started += count;
  switch (call->pattern) {
    case TESS_PATTERN_ALL_GATHER:
      TESS_MPI(MPI_Iallgatherv(source, mpi->counts[group->own], type, target, mpi->counts,
                               mpi->offsets, type, comm, request));
      break;
    case TESS_PATTERN_REDUCE_SCATTER:
      TESS_MPI(MPI_Ireduce_scatter(source, target, mpi->counts, type, op, comm, request));
      break;
    case TESS_PATTERN_ALL_TO_ALL:
      TESS_MPI(
          MPI_Ialltoall(source, mpi->counts[0], type, target, mpi->counts[0], type, comm, request));
      break;
    case TESS_PATTERN_ALL_REDUCE:
      /* MPI may add in another order on each rank, as MPICH does, which would part replicas. */
      if (tess_dtype_is_float(call->dtype)) {
        TESS_MPI(MPI_Ireduce(source, target, count, type, op, 0, comm, request));
        mpi->unspread = target;
        mpi->unspread_count = count;
      } else {
        TESS_MPI(MPI_Iallreduce(source, target, count, type, op, comm, request));
      }
      break;
    case TESS_PATTERN_REDUCE:
      TESS_MPI(MPI_Ireduce(source, target, count, type, op, group->root, comm, request));
      break;
    default: {
      const bool is_root = group->own == group->root;
      TESS_MPI(MPI_Ibcast(is_root ? source : target, count, type, group->root, comm, request));
      if (is_root && source && target) {
        memcpy(target, source, (size_t)(count * tess_dtype_size(call->dtype)));
      }
    }
  }
}

/* MPI's non-blocking sums pass whole tiles along a tree, where the stages send each rank its share.
 * That pays only while the shares are small enough for their number to matter more. */
static bool is_better_in_shares(const tess_collective *call, int64_t total) {
  const bool shares = reduces(call->pattern) && call->pattern != TESS_PATTERN_REDUCE;
  return shares && total / call->group->size * tess_dtype_size(call->dtype) > SMALL_SHARE_BYTES;
}

static bool collective(tess_transport *self, const tess_collective *call) {
  mpi_transport *mpi = (mpi_transport *)self;
  const tess_collective_group *group = call->group;
  const bool has_parts = call->pattern == TESS_PATTERN_ALL_GATHER ||
                         call->pattern == TESS_PATTERN_REDUCE_SCATTER ||
                         call->pattern == TESS_PATTERN_ALL_TO_ALL;
  int64_t total = 0;
  for (int i = 0; i < (has_parts ? group->size : 1); i++) total += group->counts[i];
  if (mpi->comm->fault) return false;         /* after a fault, only messages can be cancelled */
  mpi->call_comm = connect_group(mpi, group); /* the first call is the one that may block */
  if (type_of(call) == MPI_DATATYPE_NULL || is_better_in_shares(call, total)) return false;
  if (has_parts && total > chunk_elements(mpi, call)) return false;

  for (int i = 0, offset = 0; has_parts && i < group->size; offset += mpi->counts[i++]) {
    mpi->counts[i] = (int)group->counts[i];
    mpi->offsets[i] = offset;
  }
  mpi->call = *call;
  mpi->call_lane = mpi->requests;
  mpi->started = 0;
  mpi->total = total;
  start_chunk(mpi);
  return true;
}

static bool finished(tess_transport *self) {
  mpi_transport *mpi = (mpi_transport *)self;
  if (!tess_mpi_requests_complete(mpi->requests)) return false;
  if (mpi->call_lane != mpi->requests) return true;
  if (mpi->unspread) {
    MPI_Request *request = new_request(mpi, mpi->unspread_count * tess_dtype_size(mpi->call.dtype));
    TESS_MPI(MPI_Ibcast(TESS_TAKE(mpi->unspread), mpi->unspread_count, type_of(&mpi->call), 0,
                        mpi->call_comm, request));
    return false;
  }
  if (mpi->started == mpi->total) return true;
  start_chunk(mpi);
  return false;
}

static void choose_lane(tess_transport *self, int lane) {
  mpi_transport *mpi = (mpi_transport *)self;
  mpi->requests = &mpi->lanes[lane];
}

/* The process lives on, so a receive must not fill its buffer later. One that has met its send
 * cannot be cancelled, and is given a moment to finish. Errors no longer matter. */
static void cancel_lane(const tess_mpi_requests *lane) {
  static const double MOST_SECONDS = 0.25;
  MPI_Request *requests = lane->list.items;
  const int count = (int)lane->list.count;
  for (int i = 0; i < count; i++) {
    if (requests[i] != MPI_REQUEST_NULL) MPI_Cancel(&requests[i]);
  }
  int complete = 0;
  for (const double end = tess_seconds() + MOST_SECONDS; !complete && tess_seconds() < end;) {
    if (MPI_Testall(count, requests, &complete, MPI_STATUSES_IGNORE) != MPI_SUCCESS) return;
  }
}

static void cancel_messages(tess_transport *self) {
  for (int lane = 0; lane < LANES; lane++) cancel_lane(&((mpi_transport *)self)->lanes[lane]);
}

static void close_transport(tess_transport *self) {
  mpi_transport *mpi = (mpi_transport *)self;
  for (int64_t i = 0; i < mpi->group_count; i++) {
    TESS_MPI(MPI_Comm_free(&mpi->groups[i].comm));
    free(mpi->groups[i].ranks);
  }
  if (!tess_has_faulted(mpi->comm->fault)) TESS_MPI(MPI_Comm_free(&mpi->world));
  free(mpi->groups);
  for (int lane = 0; lane < LANES; lane++) free(mpi->lanes[lane].list.items);
  free(mpi->counts);
  free(mpi->offsets);
  free(mpi);
}

tess_transport *tess_mpi_transport_open(tess_comm *comm, int64_t scratch_bytes) {
  const int *nodes = comm->topology->nodes;
  const tess_mpi_requests none = {&comm->pace, .nodes = nodes, .own_node = nodes[comm->rank]};
  mpi_transport *mpi = TESS_NEW(mpi_transport, 1);
  *mpi = (mpi_transport){.table = {.name = "mpi",
                                   .exchange = exchange,
                                   .collective = collective,
                                   .finished = finished,
                                   .choose_lane = choose_lane,
                                   .abort = comm->fault ? cancel_messages : NULL,
                                   .close = close_transport},
                         .comm = comm,
                         .lanes = {none, none},
                         .requests = mpi->lanes,
                         .scratch_bytes = scratch_bytes,
                         .counts = TESS_NEW(int, comm->rank_count),
                         .offsets = TESS_NEW(int, comm->rank_count)};
  TESS_MPI(MPI_Comm_dup(tess_mpi_communicator(comm), &mpi->world));
  return &mpi->table;
}
