/* The balanced layout, in three passes over the entries:
 *
 * 1. A chunk that some rank holds whole stays with that rank, so that it need not move.
 * 2. Where several ranks share long bands of rows, as under a split of columns, the chunks of each
 *    band go to its ranks in turn. Those ranks are often on one node.
 * 3. All other chunks go to whichever channel has least.
 *
 * The first two fill no channel past the mean, and the third does so only to the channel that has
 * least, by one chunk. So no two channels end up more than the largest chunk apart. */
#include <string.h>

#include "core/shape.h"
#include "io/schedule/assign.h"

enum { ROW_LINES = TESS_CHUNKS_IN_A_ROW * TESS_CHUNK_LINES };

typedef struct balancer {
  tess_assigner *assigner;
  int64_t mean, largest; /* in lines: of the channels, rounded down, and of the chunks */
  int64_t slack;         /* how far the first pass may go past the mean: see tess_assign_balanced */

  uint64_t *assigned;  /* a bit for each chunk of the file */
  int64_t first_chunk; /* of the entry at hand */

  /* Ranks that have the same claim take turns, and each entry goes on where the last one stopped.
   */
  int64_t first_turn, next_turn;

  /* The third pass has the channels in a binary heap, each as its lines * count + its number. */
  int64_t *heap;
  int current;       /* the channel at its top, whose key there is out of date */
  int64_t row_lines; /* that it may still take in a row */
} balancer;

static void give(balancer *self, tess_run run, int channel, int sole) {
  self->assigner->lines[channel] += tess_holders_lines(self->assigner->holders, run);
  tess_assigner_emit(self->assigner, run, channel, sole);
}

static void give_and_mark(balancer *self, tess_run run, int channel, int sole) {
  const uint64_t first = self->first_chunk + run.chunk;
  for (uint64_t bit = first; bit < first + run.chunk_count; bit++) {
    self->assigned[bit / 64] |= UINT64_C(1) << bit % 64;
  }
  give(self, run, channel, sole);
}

/* The first chunk of the entry in [chunk, stop) that is assigned, or that is not; or else `stop`.
 */
static int64_t find_chunk(const balancer *self, int64_t chunk, int64_t stop, bool assigned) {
  while (chunk < stop) {
    const uint64_t bit = self->first_chunk + chunk;
    const uint64_t word =
        (assigned ? self->assigned[bit / 64] : ~self->assigned[bit / 64]) >> bit % 64;
    if (word) return tess_least(chunk + __builtin_ctzll(word), stop);
    chunk += (int64_t)(64 - bit % 64);
  }
  return stop;
}

/* The first run of unassigned chunks from `chunk` on, of at most a row. It is empty at `stop`. */
static tess_run find_unassigned(const balancer *self, int64_t chunk, int64_t stop) {
  const int64_t first = find_chunk(self, chunk, stop, false);
  const int64_t end = find_chunk(self, first, tess_least(stop, first + TESS_CHUNKS_IN_A_ROW), true);
  return (tess_run){first, end - first};
}

/* As much of the start of a run as takes at most `lines`. */
static tess_run within(const balancer *self, tess_run run, int64_t lines) {
  if (tess_holders_lines(self->assigner->holders, run) <= lines) return run;
  return (tess_run){run.chunk, tess_most(lines / TESS_CHUNK_LINES, 0)};
}

static int take_turn(balancer *self, int64_t turn, int takers) {
  self->next_turn = tess_most(self->next_turn, self->first_turn + turn + 1);
  return takers == 1 ? 0 : (int)((self->first_turn + turn) % takers);
}

/* The run goes to the replica whose turn it is. What that one has no room for goes to the next few,
 * and only then is the slack used. */
static void keep_run(balancer *self, int64_t tile, tess_run run, int64_t turn) {
  const tess_assigner *assigner = self->assigner;
  const int replicas = tess_holders_replicas(assigner->holders, tile);
  const int first = take_turn(self, turn, replicas);
  const int candidates = (int)tess_least(replicas, TESS_CANDIDATES);
  for (int i = 0; i < 2 * candidates && run.chunk_count > 0; i++) {
    const int replica = i == 0 ? first : (first + i % candidates) % replicas;
    const int holder = tess_holders_replica(assigner->holders, tile, replica).rank;
    const int channel = tess_channel_of(&assigner->channels, holder);
    const int64_t most = self->mean + (i < candidates ? 0 : self->slack);
    const tess_run kept = within(self, run, most - assigner->lines[channel]);
    if (kept.chunk_count == 0) continue;
    give_and_mark(self, kept, channel, tess_assigner_sole(assigner, tile, holder));
    run = (tess_run){run.chunk + kept.chunk_count, run.chunk_count - kept.chunk_count};
  }
}

/* A box is rows that each lie in one piece in the file. This gives their length, and the number of
 * leading axes that count them. */
static int64_t row_length(const tess_shape *box, const tess_shape *shape, int *outer_axes) {
  int axis = shape->ndim - 1;
  int64_t length = box->dims[axis];
  for (; axis > 0 && box->dims[axis] == shape->dims[axis]; axis--) length *= box->dims[axis - 1];
  *outer_axes = axis;
  return length;
}

/* The row-major position in the shape of the start of one of those rows. */
static int64_t row_start(const tess_box *box, const tess_shape *shape, int outer_axes,
                         int64_t row) {
  int64_t start = 0;
  int64_t stride = 1;
  for (int axis = shape->ndim - 1; axis >= 0; stride *= shape->dims[axis--]) {
    start += box->origin[axis] * stride;
    if (axis >= outer_axes) continue;
    start += row % box->shape.dims[axis] * stride;
    row /= box->shape.dims[axis];
  }
  return start;
}

static bool keep_tile(void *argument, int64_t tile, const tess_box *box) {
  balancer *self = argument;
  const tess_holders *holders = self->assigner->holders;
  const int shift = holders->chunk_shift;
  int outer_axes;
  const int64_t length = row_length(&box->shape, &holders->of->shape, &outer_axes);
  int64_t rows = length >> shift > 0;
  for (int axis = 0; axis < outer_axes; axis++) rows *= box->shape.dims[axis];
  for (int64_t row = 0, turn = 0; row < rows; row++) {
    const int64_t start = row_start(box, &holders->of->shape, outer_axes, row);
    const int64_t stop = (start + length) >> shift;
    for (int64_t chunk = ((start - 1) >> shift) + 1; chunk < stop; chunk += TESS_CHUNKS_IN_A_ROW) {
      keep_run(self, tile, (tess_run){chunk, tess_least(stop - chunk, TESS_CHUNKS_IN_A_ROW)},
               turn++);
    }
  }
  return true;
}

/* Of the parts that a grid cuts an axis into. Without cuts, larger parts come first. */
static int64_t longest_part(const tess_side *side, int axis) {
  const int64_t *cuts = side->map->sharding->spec.splits[axis].cuts;
  int64_t longest = tess_side_range(side, axis, 0).stop;
  for (int part = 1; cuts && part < side->parts[axis].span; part++) {
    longest = tess_most(longest, cuts[part + 1] - cuts[part]);
  }
  return longest;
}

/* On many ranks the tiles are often smaller than a chunk, and need not be looked at. */
static bool may_hold_full_chunk(const tess_holders *holders) {
  tess_shape largest = holders->of->shape;
  for (int axis = 0; holders->map && holders->side.mesh && axis < largest.ndim; axis++) {
    largest.dims[axis] = longest_part(&holders->side, axis);
  }
  int outer_axes;
  return largest.ndim > 0 &&
         row_length(&largest, &holders->of->shape, &outer_axes) >> holders->chunk_shift > 0;
}

/* What every rank holds is left for the last pass, where it evens the channels out for nothing. */
static void keep_whole_chunks(balancer *self) {
  const tess_holders *holders = self->assigner->holders;
  if (tess_holders_are_all(holders)) return;
  if (may_hold_full_chunk(holders)) {
    const tess_tile_list *list = holders->map ? holders->map->list : NULL;
    for (int64_t i = 0; list && i < list->count; i++) keep_tile(self, i, &list->tiles[i]);
    if (!list) tess_holders_search(holders, &(tess_box){holders->of->shape}, keep_tile, self);
  }
  const tess_run short_end = {holders->element_count >> holders->chunk_shift, 1};
  if (short_end.chunk == holders->chunk_count) return;
  int64_t position;
  const int64_t tile =
      tess_holders_whole(holders, tess_holders_range(holders, short_end), &position);
  if (tile >= 0) keep_run(self, tile, short_end, 0);
}

/* A band is one part of a grid's first axis. This numbers the ranks that have some of it. */
static int rank_in_band(const tess_side *side, int band, int index) {
  int tile = tess_digits_place(&side->parts[0], band);
  for (int axis = 1; axis < side->map->shape.ndim; axis++) {
    tile += tess_digits_place(&side->parts[axis], index % side->parts[axis].span);
    index /= side->parts[axis].span;
  }
  return tess_side_holder(side, (tess_place){tile, 0, index}).rank;
}

static void share_band(balancer *self, int band, int ranks) {
  const tess_assigner *assigner = self->assigner;
  const tess_holders *holders = assigner->holders;
  const tess_range rows = tess_side_range(&holders->side, 0, band);
  const int64_t row = holders->element_count / holders->of->shape.dims[0];
  const int64_t stop = rows.stop * row >> holders->chunk_shift;
  tess_run run = {((rows.start * row - 1) >> holders->chunk_shift) + 1, 0};
  for (int64_t turn = 0;; turn++) {
    run = find_unassigned(self, run.chunk + run.chunk_count, stop);
    if (run.chunk_count == 0) return;
    const int rank = rank_in_band(&holders->side, band, take_turn(self, turn, ranks));
    const int channel = tess_channel_of(&assigner->channels, rank);
    const tess_run kept = within(self, run, self->mean - assigner->lines[channel]);
    if (kept.chunk_count > 0) give_and_mark(self, kept, channel, -1);
  }
}

static void share_bands(balancer *self) {
  const tess_holders *holders = self->assigner->holders;
  const tess_side *side = &holders->side;
  if (!holders->map || !side->mesh) return;
  const int bands = side->parts[0].span;
  const int ranks = side->mesh->device_count / bands;
  if (ranks == side->replicas.span || holders->chunk_count / bands < TESS_CHUNKS_IN_A_ROW) return;
  for (int band = 0; band < bands; band++) share_band(self, band, ranks);
}

static void sift_down(int64_t *heap, int count, int at) {
  const int64_t key = heap[at];
  for (int64_t child = 2 * (int64_t)at + 1; child < count; child = 2 * (int64_t)at + 1) {
    child += child + 1 < count && heap[child + 1] < heap[child];
    if (key <= heap[child]) break;
    heap[at] = heap[child];
    at = (int)child;
  }
  heap[at] = key;
}

static void build_heap(balancer *self) {
  const int count = self->assigner->channels.count;
  for (int channel = count - 1; channel >= 0; channel--) {
    self->heap[channel] = self->assigner->lines[channel] * count + channel;
    sift_down(self->heap, count, channel);
  }
  self->current = (int)(self->heap[0] % count);
  self->row_lines = 0;
}

static void turn_to_least(balancer *self) {
  const int count = self->assigner->channels.count;
  self->heap[0] = self->assigner->lines[self->current] * count + self->current;
  sift_down(self->heap, count, 0);
  self->current = (int)(self->heap[0] % count);
  self->row_lines = ROW_LINES;
}

static tess_run fitting_current(const balancer *self, tess_run run) {
  return within(self, run,
                tess_least(self->row_lines, self->mean - self->assigner->lines[self->current]));
}

static void spread_the_rest(balancer *self) {
  const tess_assigner *assigner = self->assigner;
  const tess_holders *holders = assigner->holders;
  const bool is_everywhere = tess_holders_are_all(holders);
  for (tess_run run = find_unassigned(self, 0, holders->chunk_count); run.chunk_count > 0;) {
    tess_run taken = fitting_current(self, run);
    if (taken.chunk_count == 0) {
      turn_to_least(self);
      taken.chunk_count = tess_most(fitting_current(self, run).chunk_count, 1);
    }
    self->row_lines -= tess_holders_lines(holders, taken);
    const int rank = tess_channel_rank(&assigner->channels, self->current);
    give(self, taken, self->current, is_everywhere ? tess_assigner_sole(assigner, 0, rank) : -1);
    run = find_unassigned(self, taken.chunk + taken.chunk_count, holders->chunk_count);
  }
}

static void run_pass(balancer *self, const tess_distribution *entries, int64_t count,
                     void (*pass)(balancer *self)) {
  tess_assigner *assigner = self->assigner;
  self->first_chunk = self->next_turn = 0;
  for (assigner->entry = 0; assigner->entry < count; assigner->entry++) {
    TESS_OPEN_HOLDERS(holders, &entries[assigner->entry], assigner->channels.rank_count);
    assigner->holders = &holders;
    self->first_turn = self->next_turn;
    if (holders.chunk_count > 0) pass(self);
    self->first_chunk += holders.chunk_count;
    assigner->holders = NULL;
  }
}

/* Gives whether the channels end up balanced. */
static bool run_passes(balancer *self, const tess_distribution *entries, int64_t count,
                       int64_t chunk_count) {
  const tess_assigner *assigner = self->assigner;
  TESS_AUTO_FREE uint64_t *assigned = self->assigned = TESS_NEW(uint64_t, chunk_count / 64 + 1);
  TESS_AUTO_FREE int64_t *heap = self->heap = TESS_NEW(int64_t, assigner->channels.count);
  if (!assigner->channels.in_order) {
    run_pass(self, entries, count, keep_whole_chunks);
    run_pass(self, entries, count, share_bands);
  }
  build_heap(self);
  run_pass(self, entries, count, spread_the_rest);
  turn_to_least(self);
  for (int channel = 0; channel < assigner->channels.count; channel++) {
    if (assigner->lines[channel] > assigner->lines[self->current] + self->largest) return false;
  }
  return true;
}

/* Two ranks that hold 2 chunks and 1 are balanced as they are, though the first is past the mean.
 * So the first attempt lets holders keep one chunk more, and stands if the result is balanced. */
void tess_assign_balanced(tess_assigner *assigner, const tess_distribution *entries,
                          int64_t count) {
  balancer self = {assigner};
  int64_t total = 0;
  int64_t chunk_count = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t bytes = tess_shape_count(entries[i].shape) * tess_dtype_size(entries[i].dtype);
    const int64_t lines = tess_divide_up(bytes, TESS_LINE_BYTES);
    total += lines;
    chunk_count += tess_divide_up(bytes, TESS_CHUNK_BYTES);
    self.largest = tess_most(self.largest, tess_least(lines, TESS_CHUNK_LINES));
  }
  self.mean = total / assigner->channels.count;
  self.slack = self.largest;
  if (run_passes(&self, entries, count, chunk_count)) return;
  self.slack = 0;
  memset(assigner->lines, 0, assigner->channels.count * sizeof *assigner->lines);
  assigner->sink.restart(assigner->sink.owner);
  run_passes(&self, entries, count, chunk_count);
}
