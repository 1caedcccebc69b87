/* Running one stage of a plan. */
#include "array/stage.h"

#include <string.h>

#include "core/integer.h"
#include "device/staging.h"

/* On the CPU a round is kept small, so that what is packed is still in cache when it is sent. */
enum { CACHED_ROUND_BYTES = 2 << 20, ROUND_BYTES_PER_RANK = 256 << 10, SLOT_ALIGNMENT = 16 };

typedef enum route { OWN, LENT, CARRIED } route;
typedef enum phase { PACKING, SENDING, BORROWING, RECEIVING, AWAITING_RETURNS } phase;

/* A list that keeps its room when it is emptied. */
#define LIST(type)           \
  struct {                   \
    type *items;             \
    int64_t count, capacity; \
  }
#define APPEND(list)                                                                  \
  ((list).count++ < (list).capacity ? &(list).items[(list).count - 1] \
                                    : TESS_PUSH((list).items, (list).capacity))

struct tess_stage_runner {
  tess_context *ctx;
  tess_stage_work work;
  tess_queue *queue;
  int64_t size; /* of an element */
  bool lends;   /* node peers read this stage's source in place */
  bool staged;  /* device memory travels through pinned scratch */
  bool carries; /* some piece travels in messages */
  int64_t round, rounds;
  phase phase;
  tess_event *packed;
  tess_buffer *scratch;

  LIST(int) borrowers;
  LIST(int) lenders;
  int64_t borrowed;    /* how many of the lenders' tiles are at hand */
  tess_strided *loans; /* by rank */
  bool *listed;        /* by rank; all false between stages */

  LIST(tess_message) sends;
  LIST(tess_message) receives;
  LIST(tess_copy) copies;
  LIST(tess_combine) combines;
  LIST(tess_strided) terms;
};

static route route_of(const tess_stage_runner *runner, const tess_piece *piece) {
  tess_transport *lender = runner->ctx->comm->lender;
  if (piece->peer == runner->ctx->rank) return OWN;
  return runner->lends && lender->reaches(lender, piece->peer) ? LENT : CARRIED;
}

static tess_strided corner_in(const tess_stage_runner *runner, const tess_strided *tile,
                              const tess_piece *piece, const tess_corner *corner) {
  tess_strided at = tess_strided_at(tile, piece->shape.ndim, corner->start, runner->size);
  at.data = (char *)at.data + corner->offset * runner->size;
  return at;
}

static tess_strided source_of(const tess_stage_runner *runner, const tess_piece *piece,
                              bool receives) {
  const bool lent = receives && piece->peer != runner->ctx->rank;
  const tess_strided *tile = lent ? &runner->loans[piece->peer] : &runner->work.source->tile;
  return corner_in(runner, tile, piece, &piece->source);
}

static tess_strided target_of(const tess_stage_runner *runner, const tess_piece *piece) {
  return corner_in(runner, &runner->work.target->tile, piece, &piece->target);
}

/* This round's slice of a piece that lies at `box`. */
static tess_packing slice_of(const tess_stage_runner *runner, const tess_piece *piece,
                             tess_strided box) {
  const int64_t count = tess_shape_count(piece->shape);
  return (tess_packing){.shape = piece->shape,
                        .box = box,
                        .start = tess_deal(count, runner->rounds, runner->round),
                        .stop = tess_deal(count, runner->rounds, runner->round + 1),
                        .element_size = runner->size};
}

/* Where the carrier can take or put a slice as it lies, or NULL. */
static char *in_place(const tess_stage_runner *runner, const tess_packing *slice,
                      const tess_move_side *side) {
  if (runner->staged || side->buffer->space != TESS_SPACE_DEVICE) return NULL;
  tess_layout layout = {.shape = slice->shape};
  memcpy(layout.strides, slice->box.strides, sizeof layout.strides);
  if (!tess_layout_is_contiguous(&layout)) return NULL;
  return (char *)slice->box.data + slice->start * runner->size;
}

static void append_copies(tess_stage_runner *runner, const tess_packing *slice, bool packs) {
  tess_copy copies[TESS_MAX_STRETCH_BOXES];
  const int count = packs ? tess_pack(slice, copies) : tess_unpack(slice, copies);
  for (int i = 0; i < count; i++) *APPEND(runner->copies) = copies[i];
}

static void launch_copies(tess_stage_runner *runner) {
  if (runner->copies.count == 0) return;
  runner->ctx->device->kernels->copy(runner->queue, runner->size, runner->copies.items,
                                     runner->copies.count);
  runner->copies.count = 0;
}

static bool is_same_source(const tess_piece *a, const tess_piece *b) {
  return tess_shape_equal(a->shape, b->shape) && a->source.offset == b->source.offset &&
         !memcmp(a->source.start, b->source.start, (size_t)a->shape.ndim * sizeof(int64_t));
}

/* The next free part of the scratch, which is NULL while it is only being measured. */
static char *take_slot(char *scratch, int64_t *used, int64_t bytes) {
  char *slot = scratch ? scratch + *used : NULL;
  *used += tess_round_up(bytes, SLOT_ALIGNMENT);
  return slot;
}

/* Lists this round's messages and the copies that pack them, and returns the scratch that they
 * take. A box that goes to several ranks is packed once. */
static int64_t list_messages(tess_stage_runner *runner, char *scratch) {
  const tess_stage *stage = runner->work.stage;
  int64_t used = 0;
  runner->sends.count = runner->receives.count = 0;
  const tess_piece *last = NULL;
  char *data = NULL;
  for (int64_t i = 0; i < stage->send_count; i++) {
    const tess_piece *piece = &stage->sends[i];
    if (route_of(runner, piece) != CARRIED) continue;
    tess_packing slice = slice_of(runner, piece, source_of(runner, piece, false));
    const int64_t bytes = (slice.stop - slice.start) * runner->size;
    if (bytes == 0) continue;
    if (!last || !is_same_source(last, piece)) {
      data = in_place(runner, &slice, runner->work.source);
      if (!data) slice.packed = data = take_slot(scratch, &used, bytes);
      if (slice.packed) append_copies(runner, &slice, true);
    }
    last = piece;
    *APPEND(runner->sends) = (tess_message){piece->peer, data, bytes};
  }
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (route_of(runner, piece) != CARRIED) continue;
    const tess_packing slice = slice_of(runner, piece, target_of(runner, piece));
    const int64_t bytes = (slice.stop - slice.start) * runner->size;
    if (bytes == 0) continue;
    data = stage->terms == 1 ? in_place(runner, &slice, runner->work.target) : NULL;
    if (!data) data = take_slot(scratch, &used, bytes);
    *APPEND(runner->receives) = (tess_message){piece->peer, data, bytes};
  }
  return used;
}

static void copy_whole_pieces(tess_stage_runner *runner, route wanted) {
  const tess_stage *stage = runner->work.stage;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (route_of(runner, piece) != wanted) continue;
    *APPEND(runner->copies) =
        (tess_copy){piece->shape, target_of(runner, piece), source_of(runner, piece, true)};
  }
  launch_copies(runner);
}

static void unpack_messages(tess_stage_runner *runner) {
  const tess_stage *stage = runner->work.stage;
  const tess_message *message = runner->receives.items;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (route_of(runner, piece) != CARRIED) continue;
    tess_packing slice = slice_of(runner, piece, target_of(runner, piece));
    if (slice.start == slice.stop) continue;
    slice.packed = message++->data;
    if (!in_place(runner, &slice, runner->work.target)) append_copies(runner, &slice, false);
  }
  launch_copies(runner);
}

/* Lists the sums of one run of terms, whose messages begin at `first_message`. */
static int64_t list_combines(tess_stage_runner *runner, const tess_piece *run,
                             int64_t first_message) {
  const int term_count = runner->work.stage->terms;
  const tess_packing slice = slice_of(runner, run, target_of(runner, run));
  tess_box boxes[TESS_MAX_STRETCH_BOXES];
  const int count = tess_box_stretch(slice.shape, slice.start, slice.stop, boxes);
  int64_t message = first_message;
  int64_t skipped = 0;
  for (const tess_box *box = boxes; box < boxes + count; box++) {
    const int ndim = box->shape.ndim;
    message = first_message;
    for (const tess_piece *term = run; term < run + term_count; term++) {
      if (route_of(runner, term) == CARRIED) {
        char *packed = (char *)runner->receives.items[message++].data + skipped;
        *APPEND(runner->terms) = tess_strided_row_major(packed, box->shape);
      } else {
        const tess_strided whole = source_of(runner, term, true);
        *APPEND(runner->terms) = tess_strided_at(&whole, ndim, box->origin, runner->size);
      }
    }
    *APPEND(runner->combines) = (tess_combine){
        box->shape, tess_strided_at(&slice.box, ndim, box->origin, runner->size), NULL, term_count};
    skipped += tess_shape_count(box->shape) * runner->size;
  }
  return message;
}

static void reduce_terms(tess_stage_runner *runner) {
  const tess_stage *stage = runner->work.stage;
  runner->combines.count = runner->terms.count = 0;
  for (int64_t i = 0, message = 0; i < stage->receive_count; i += stage->terms) {
    message = list_combines(runner, &stage->receives[i], message);
  }
  if (runner->combines.count == 0) return;
  for (int64_t i = 0; i < runner->combines.count; i++) {
    runner->combines.items[i].terms = runner->terms.items + i * stage->terms;
  }
  runner->ctx->device->kernels->combine(runner->queue, runner->work.dtype, runner->work.reduction,
                                        runner->combines.items, runner->combines.count);
}

static void lend_and_list_peers(tess_stage_runner *runner) {
  const tess_stage *stage = runner->work.stage;
  const tess_move_side *source = runner->work.source;
  tess_transport *lender = runner->ctx->comm->lender;
  runner->borrowers.count = runner->lenders.count = runner->borrowed = 0;
  runner->carries = false;
  for (const tess_piece *piece = stage->sends; piece != stage->sends + stage->send_count; piece++) {
    runner->carries |= route_of(runner, piece) == CARRIED;
    if (route_of(runner, piece) != LENT || runner->listed[piece->peer]) continue;
    runner->listed[piece->peer] = true;
    *APPEND(runner->borrowers) = piece->peer;
    lender->lend(lender, piece->peer, source->buffer, &source->tile);
  }
  for (int64_t i = 0; i < runner->borrowers.count; i++) {
    runner->listed[runner->borrowers.items[i]] = false;
  }
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    runner->carries |= route_of(runner, piece) == CARRIED;
    if (route_of(runner, piece) != LENT || runner->listed[piece->peer]) continue;
    runner->listed[piece->peer] = true;
    *APPEND(runner->lenders) = piece->peer;
  }
  for (int64_t i = 0; i < runner->lenders.count; i++) {
    runner->listed[runner->lenders.items[i]] = false;
  }
}

static void reserve_scratch(tess_stage_runner *runner, int64_t bytes) {
  tess_device *device = runner->ctx->device;
  if (runner->scratch && runner->scratch->bytes >= bytes) return;
  if (runner->scratch) {
    tess_device_follow(device, device->compute, tess_device_record(device, runner->queue));
    tess_stage_release_scratch(runner);
  }
  const tess_space space = runner->staged ? TESS_SPACE_PINNED : TESS_SPACE_DEVICE;
  runner->scratch = tess_buffer_create(device, space, bytes);
}

static int64_t round_bytes(const tess_context *ctx) {
  const int64_t cap = ctx->settings.scratch_bytes;
  if (ctx->device->backend) return cap;
  return tess_least(cap, tess_most(CACHED_ROUND_BYTES, ROUND_BYTES_PER_RANK * (int64_t)ctx->rank_count));
}

void tess_stage_start(tess_stage_runner *runner, const tess_stage_work *work) {
  tess_context *ctx = runner->ctx;
  tess_device *device = ctx->device;
  runner->work = *work;
  runner->size = tess_dtype_size(work->dtype);
  runner->lends = ctx->comm->lender && work->source->pooled;
  runner->phase = PACKING;
  runner->round = 0;
  runner->rounds = 1;
  lend_and_list_peers(runner);
  if (runner->carries) {
    runner->rounds = tess_stage_rounds(work->stage, runner->size, round_bytes(ctx));
    reserve_scratch(runner, list_messages(runner, NULL)); /* the first round is the largest */
  }
  tess_device_follow(device, runner->queue, tess_device_record(device, device->compute));
  tess_stage_count(ctx, work, runner->lends);
}

static bool borrow_all(tess_stage_runner *runner) {
  tess_transport *lender = runner->ctx->comm->lender;
  for (; runner->borrowed < runner->lenders.count; runner->borrowed++) {
    const int peer = runner->lenders.items[runner->borrowed];
    if (!lender->borrow(lender, peer, &runner->loans[peer])) return false;
  }
  return true;
}

static void give_all_back(tess_stage_runner *runner) {
  tess_transport *lender = runner->ctx->comm->lender;
  for (int64_t i = 0; i < runner->lenders.count; i++) {
    lender->give_back(lender, runner->lenders.items[i]);
  }
  runner->lenders.count = 0;
}

static bool all_returned(tess_stage_runner *runner) {
  tess_transport *lender = runner->ctx->comm->lender;
  for (; runner->borrowers.count > 0; runner->borrowers.count--) {
    const int peer = runner->borrowers.items[runner->borrowers.count - 1];
    if (!lender->returned(lender, peer)) return false;
  }
  return true;
}

/* Ends the present phase of a round, unless it has to wait. Own and lent pieces are copied in the
 * first round, while its messages are on their way. */
static bool step(tess_stage_runner *runner) {
  tess_device *device = runner->ctx->device;
  tess_transport *carrier = runner->ctx->comm->carrier;
  const bool plain = runner->work.stage->terms == 1;
  switch (runner->phase) {
    case PACKING:
      if (!runner->carries) break;
      list_messages(runner, runner->scratch->data);
      launch_copies(runner);
      if (runner->staged) runner->packed = tess_device_record(device, runner->queue);
      break;
    case SENDING:
      if (!tess_device_reached(device, &runner->packed)) return false;
      if (runner->carries) {
        carrier->exchange(carrier, &(tess_exchange){runner->sends.items, runner->receives.items,
                                                    runner->sends.count, runner->receives.count});
      }
      if (plain && runner->round == 0 && !carrier->on_device) copy_whole_pieces(runner, OWN);
      break;
    case BORROWING:
      if (!borrow_all(runner)) return false;
      if (plain && runner->lenders.count > 0) copy_whole_pieces(runner, LENT);
      if (plain) give_all_back(runner);
      break;
    default:
      if (runner->carries && !carrier->finished(carrier)) return false;
      /* Nothing may be queued behind an NCCL call until the call itself is in the queue. */
      if (plain && runner->round == 0 && carrier->on_device) copy_whole_pieces(runner, OWN);
      if (!plain) reduce_terms(runner);
      if (plain && runner->carries) unpack_messages(runner);
      if (++runner->round < runner->rounds) {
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

void tess_stage_run_locally(tess_context *ctx, const tess_stage_work *work) {
  tess_stage_runner runner = {.ctx = ctx,
                              .work = *work,
                              .queue = ctx->device->compute,
                              .size = tess_dtype_size(work->dtype),
                              .rounds = 1};
  if (work->stage->terms == 1) {
    copy_whole_pieces(&runner, OWN);
  } else {
    reduce_terms(&runner);
  }
  free(runner.copies.items);
  free(runner.combines.items);
  free(runner.terms.items);
}

void tess_stage_count(tess_context *ctx, const tess_stage_work *work, bool lends) {
  const tess_stage *stage = work->stage;
  const int64_t size = tess_dtype_size(work->dtype);
  tess_transport *lender = ctx->comm->lender;
  tess_counters *counters = &ctx->counters;
  int64_t *carried = ctx->comm->carrier->on_device ? &counters->nccl_bytes : &counters->mpi_bytes;
  for (int64_t i = 0; i < stage->send_count; i++) {
    counters->sent_bytes += tess_shape_count(stage->sends[i].shape) * size;
  }
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const int peer = stage->receives[i].peer;
    const int64_t bytes = tess_shape_count(stage->receives[i].shape) * size;
    if (peer == ctx->rank) continue;
    counters->received_bytes += bytes;
    *(lends && lender->reaches(lender, peer) ? &counters->shared_bytes : carried) += bytes;
  }
}

void tess_stage_release_scratch(tess_stage_runner *runner) {
  tess_drop(TESS_TAKE(runner->scratch));
}

tess_stage_runner *tess_stage_runner_create(tess_context *ctx) {
  tess_stage_runner *runner = TESS_NEW(tess_stage_runner, 1);
  runner->ctx = ctx;
  runner->queue = ctx->device->communication;
  runner->staged = ctx->device->backend && !ctx->comm->carrier->on_device;
  runner->loans = TESS_NEW(tess_strided, ctx->rank_count);
  runner->listed = TESS_NEW(bool, ctx->rank_count);
  return runner;
}

void tess_stage_runner_free(tess_stage_runner *runner) {
  void *lists[] = {runner->borrowers.items, runner->lenders.items, runner->loans,
                   runner->listed,          runner->sends.items,   runner->receives.items,
                   runner->copies.items,    runner->combines.items, runner->terms.items};
  for (int i = 0; i < TESS_COUNT(lists); i++) free(lists[i]);
  tess_stage_release_scratch(runner);
  free(runner);
}
