/* Turning a round's pieces into kernel calls and messages. */
#include "move/round.h"

#include <string.h>

#include "core/integer.h"
#include "device/staging.h"

enum { SLOT_ALIGNMENT = 16 };

void tess_round_reset(tess_round *round, const tess_stage_work *work) {
  round->work = *work;
  round->size = tess_dtype_size(work->dtype);
  round->lends = round->environment->comm->shared_memory && work->source->pooled;
  round->index = 0;
  round->count = 1;
}

void tess_round_free_lists(tess_round *round) {
  free(round->sends.items);
  free(round->receives.items);
  free(round->copies.items);
  free(round->combines.items);
  free(round->terms.items);
}

static bool is_carried(const tess_round *round, const tess_piece *piece) {
  return tess_round_route(round, piece) == TESS_ROUTE_CARRIED;
}

static tess_strided corner_in(const tess_round *round, const tess_strided *tile,
                              const tess_piece *piece, const tess_corner *corner) {
  tess_strided at = tess_strided_at(tile, piece->shape.ndim, corner->start, round->size);
  at.data = (char *)at.data + corner->offset * round->size;
  return at;
}

static tess_strided source_of(const tess_round *round, const tess_piece *piece, bool receives) {
  const bool lent = receives && piece->peer != round->environment->comm->rank;
  const tess_strided *tile = lent ? &round->loans[piece->peer] : &round->work.source->tile;
  return corner_in(round, tile, piece, &piece->source);
}

static tess_strided target_of(const tess_round *round, const tess_piece *piece) {
  return corner_in(round, &round->work.target->tile, piece, &piece->target);
}

/* This round's slice of a piece that lies at `box`. */
static tess_packing slice_of(const tess_round *round, const tess_piece *piece, tess_strided box) {
  const int64_t count = tess_shape_count(piece->shape);
  return (tess_packing){.shape = piece->shape,
                        .box = box,
                        .start = tess_deal(count, round->count, round->index),
                        .stop = tess_deal(count, round->count, round->index + 1),
                        .element_size = round->size};
}

/* Where the carrier can take or put a slice as it lies, or NULL. */
static char *in_place(const tess_round *round, const tess_packing *slice,
                      const tess_move_side *side) {
  if (round->staged || side->buffer->space != TESS_SPACE_DEVICE) return NULL;
  tess_layout layout = {.shape = slice->shape};
  memcpy(layout.strides, slice->box.strides, sizeof layout.strides);
  if (!tess_layout_is_contiguous(&layout)) return NULL;
  return (char *)slice->box.data + slice->start * round->size;
}

static void append_copies(tess_round *round, const tess_packing *slice, bool packs) {
  tess_copy copies[TESS_MAX_STRETCH_BOXES];
  const int count = packs ? tess_pack(slice, copies) : tess_unpack(slice, copies);
  for (int i = 0; i < count; i++) *TESS_APPEND(round->copies) = copies[i];
}

static void launch_copies(tess_round *round) {
  if (round->copies.count == 0) return;
  round->environment->device->kernels->copy(round->queue, round->size, round->copies.items,
                                            round->copies.count);
  round->copies.count = 0;
}

static bool is_same_source(const tess_piece *a, const tess_piece *b) {
  return tess_shape_equal(a->shape, b->shape) && a->source.offset == b->source.offset &&
         !memcmp(a->source.start, b->source.start, (size_t)a->shape.ndim * sizeof(int64_t));
}

static char *take_slot(char *scratch, int64_t *used, int64_t bytes) {
  char *slot = scratch ? scratch + *used : NULL;
  *used += tess_round_up(bytes, SLOT_ALIGNMENT);
  return slot;
}

/* A box that goes to several ranks is packed once. */
static void list_sends(tess_round *round, char *scratch, int64_t *used) {
  const tess_stage *stage = round->work.stage;
  const tess_piece *last = NULL;
  char *data = NULL;
  for (int64_t i = 0; i < stage->send_count; i++) {
    const tess_piece *piece = &stage->sends[i];
    if (!is_carried(round, piece)) continue;
    tess_packing slice = slice_of(round, piece, source_of(round, piece, false));
    const int64_t bytes = (slice.stop - slice.start) * round->size;
    if (bytes == 0) continue;
    if (!last || !is_same_source(last, piece)) {
      data = in_place(round, &slice, round->work.source);
      if (!data) slice.packed = data = take_slot(scratch, used, bytes);
      if (slice.packed) append_copies(round, &slice, true);
    }
    last = piece;
    *TESS_APPEND(round->sends) = (tess_message){piece->peer, data, bytes};
  }
}

/* The first message for a target lands in it, and a reduction then takes that term from there. */
static void list_receives(tess_round *round, char *scratch, int64_t *used) {
  const tess_stage *stage = round->work.stage;
  int64_t next_run = 0;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (!is_carried(round, piece)) continue;
    const tess_packing slice = slice_of(round, piece, target_of(round, piece));
    const int64_t bytes = (slice.stop - slice.start) * round->size;
    if (bytes == 0) continue;
    char *data = i >= next_run ? in_place(round, &slice, round->work.target) : NULL;
    next_run = i - i % stage->terms + stage->terms;
    if (!data) data = take_slot(scratch, used, bytes);
    *TESS_APPEND(round->receives) = (tess_message){piece->peer, data, bytes};
  }
}

int64_t tess_round_pack(tess_round *round, char *scratch) {
  int64_t used = 0;
  round->sends.count = round->receives.count = 0;
  list_sends(round, scratch, &used);
  list_receives(round, scratch, &used);
  launch_copies(round);
  return used;
}

void tess_round_copy(tess_round *round, tess_route route) {
  const tess_stage *stage = round->work.stage;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (tess_round_route(round, piece) != route) continue;
    *TESS_APPEND(round->copies) =
        (tess_copy){piece->shape, target_of(round, piece), source_of(round, piece, true)};
  }
  launch_copies(round);
}

void tess_round_unpack(tess_round *round) {
  const tess_stage *stage = round->work.stage;
  const tess_message *message = round->receives.items;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    const tess_piece *piece = &stage->receives[i];
    if (!is_carried(round, piece)) continue;
    tess_packing slice = slice_of(round, piece, target_of(round, piece));
    if (slice.start == slice.stop) continue;
    slice.packed = message++->data;
    if (!in_place(round, &slice, round->work.target)) append_copies(round, &slice, false);
  }
  launch_copies(round);
}

/* Lists the sums of one run of terms, whose messages begin at `first_message`. Returns where the
 * next run's begin. */
static int64_t list_combines(tess_round *round, const tess_piece *run, int64_t first_message) {
  const int term_count = round->work.stage->terms;
  const tess_packing slice = slice_of(round, run, target_of(round, run));
  tess_box boxes[TESS_MAX_STRETCH_BOXES];
  const int count = tess_box_stretch(slice.shape, slice.start, slice.stop, boxes);
  int64_t message = first_message;
  int64_t skipped = 0;
  for (const tess_box *box = boxes; box < boxes + count; box++) {
    const int ndim = box->shape.ndim;
    message = first_message;
    for (const tess_piece *term = run; term < run + term_count; term++) {
      if (is_carried(round, term)) {
        char *packed = (char *)round->receives.items[message++].data + skipped;
        *TESS_APPEND(round->terms) = tess_strided_row_major(packed, box->shape);
      } else {
        const tess_strided whole = source_of(round, term, true);
        *TESS_APPEND(round->terms) = tess_strided_at(&whole, ndim, box->origin, round->size);
      }
    }
    *TESS_APPEND(round->combines) = (tess_combine){
        box->shape, tess_strided_at(&slice.box, ndim, box->origin, round->size), NULL, term_count};
    skipped += tess_shape_count(box->shape) * round->size;
  }
  return message;
}

void tess_round_reduce(tess_round *round) {
  const tess_stage *stage = round->work.stage;
  round->combines.count = round->terms.count = 0;
  for (int64_t i = 0, message = 0; i < stage->receive_count; i += stage->terms) {
    message = list_combines(round, &stage->receives[i], message);
  }
  if (round->combines.count == 0) return;
  for (int64_t i = 0; i < round->combines.count; i++) {
    round->combines.items[i].terms = round->terms.items + i * stage->terms;
  }
  round->environment->device->kernels->combine(round->queue, round->work.dtype,
                                               round->work.reduction, round->combines.items,
                                               round->combines.count);
}
