/* Walks the cells of a tile. Along a periodic axis the source repeats, shifted by whole extents. */
#include "core/shape.h"
#include "shard/pairing.h"

typedef struct walk {
  const tess_pairing *pairing;
  tess_cell cell;
  tess_box source, target;
  int64_t shift[TESS_MAX_DIMS]; /* from the source's indices to the target's */
  tess_cell_visitor *visit;
  void *argument;
} walk;

static int64_t divide_down(int64_t index, int64_t extent) {
  return index / extent - (index % extent < 0);
}

tess_range tess_wraps_within(const tess_pairing *pairing, int axis, tess_range range) {
  const tess_tile_map *map = pairing->target.map;
  if (!map->windows[axis].periodic) return (tess_range){0, 1};
  const int64_t extent = map->shape.dims[axis];
  return (tess_range){divide_down(range.start, extent), divide_down(range.stop - 1, extent) + 1};
}

static tess_box shifted(tess_box box, const int64_t *shift, int sign) {
  for (int axis = 0; axis < box.shape.ndim; axis++) box.origin[axis] += sign * shift[axis];
  return box;
}

/* Takes a step for each copy of the array that `region`, in the target's indices, meets. */
static bool each_wrap(walk *state, const tess_box *region, int axis, bool (*step)(walk *)) {
  if (axis == region->shape.ndim || !state->pairing->target.map->windowed) return step(state);
  const int64_t start = region->origin[axis];
  const tess_range wraps = tess_wraps_within(state->pairing, axis,
                                             (tess_range){start, start + region->shape.dims[axis]});
  for (int64_t wrap = wraps.start; wrap < wraps.stop; wrap++) {
    state->shift[axis] = wrap * state->pairing->target.map->shape.dims[axis];
    if (!each_wrap(state, region, axis + 1, step)) return false;
  }
  return true;
}

static bool meet(walk *state) {
  const tess_box source = shifted(state->source, state->shift, 1);
  tess_box both;
  if (!tess_box_intersect(&source, &state->target, &both)) return true;
  state->cell.shape = both.shape;
  for (int axis = 0; axis < both.shape.ndim; axis++) {
    state->cell.source_start[axis] = both.origin[axis] - source.origin[axis];
    state->cell.target_start[axis] = both.origin[axis] - state->target.origin[axis];
  }
  return state->visit(state->argument, &state->cell);
}

static bool meet_source(void *argument, int64_t tile, const tess_box *box) {
  walk *state = argument;
  state->cell.source = tile;
  state->source = *box;
  return meet(state);
}

static bool meet_target(void *argument, int64_t tile, const tess_box *box) {
  walk *state = argument;
  state->cell.target = tile;
  state->target = *box;
  return meet(state);
}

static bool search_sources(walk *state) {
  const tess_side *side = &state->pairing->source;
  const tess_box query = shifted(state->target, state->shift, -1);
  const int lane = tess_digits_keep(&side->lanes, (int)state->cell.target);
  return tess_side_search(side, &query, lane, meet_source, state);
}

static bool search_targets(walk *state) {
  const tess_side *side = &state->pairing->target;
  const tess_box query = shifted(state->source, state->shift, 1);
  const int lane = tess_digits_keep(&side->lanes, (int)state->cell.source);
  return tess_side_search(side, &query, lane, meet_target, state);
}

bool tess_cells_of_target(const tess_pairing *pairing, int64_t target, tess_cell_visitor *visit,
                          void *argument) {
  walk state = {.pairing = pairing, .cell.target = target, .visit = visit, .argument = argument};
  const tess_box region = state.target = tess_side_box(&pairing->target, target);
  return each_wrap(&state, &region, 0, search_sources);
}

bool tess_cells_of_source(const tess_pairing *pairing, int64_t source, tess_cell_visitor *visit,
                          void *argument) {
  walk state = {.pairing = pairing, .cell.source = source, .visit = visit, .argument = argument};
  tess_box region = state.source = tess_side_box(&pairing->source, source);
  for (int axis = 0; axis < region.shape.ndim; axis++) {
    const tess_windows *windows = &pairing->target.map->windows[axis];
    if (!windows->periodic) continue;
    const int last = pairing->target.parts[axis].span - 1;
    region.origin[axis] = windows->starts[0];
    region.shape.dims[axis] = windows->stops[last] - windows->starts[0];
  }
  return each_wrap(&state, &region, 0, search_targets);
}

bool tess_cells_between(const tess_pairing *pairing, int64_t source, int64_t target,
                        tess_cell_visitor *visit, void *argument) {
  walk state = {.pairing = pairing, .cell = {source, target}, .visit = visit, .argument = argument};
  state.source = tess_side_box(&pairing->source, source);
  const tess_box region = state.target = tess_side_box(&pairing->target, target);
  return each_wrap(&state, &region, 0, meet);
}
