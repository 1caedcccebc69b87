/* Finds tiles and their holders: in a grid by arithmetic and bisection, in a list by its index. */
#include "shard/side.h"

#include "core/integer.h"
#include "core/shape.h"

int64_t tess_side_place_count(const tess_side *side, int rank) {
  if (side->mesh) return side->mesh->positions[rank] >= 0;
  const int64_t *starts = side->map->list->rank_starts;
  return starts[rank + 1] - starts[rank];
}

tess_place tess_side_place(const tess_side *side, int rank, int64_t index) {
  if (!side->mesh) {
    const tess_tile_list *list = side->map->list;
    const int64_t holder = list->by_rank[list->rank_starts[rank] + index];
    const int64_t tile = list->holders[holder].tile;
    return (tess_place){tile, 0, (int)(holder - list->tile_starts[tile])};
  }
  const int position = side->mesh->positions[rank];
  const int term = tess_digits_read(&side->terms, position);
  const int replica = tess_digits_read(&side->replicas, position);
  const int tile = position - tess_digits_place(&side->terms, term) -
                   tess_digits_place(&side->replicas, replica);
  return (tess_place){tile, term, replica};
}

bool tess_side_find(const tess_side *side, int64_t tile, int rank, tess_place *place) {
  int64_t low = 0;
  const int64_t count = tess_side_place_count(side, rank);
  for (int64_t high = count - 1; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (tess_side_place(side, rank, middle).tile < tile) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (count == 0) return false;
  *place = tess_side_place(side, rank, low);
  return place->tile == tile;
}

tess_holder tess_side_holder(const tess_side *side, tess_place place) {
  if (!side->mesh) {
    const tess_tile_list *list = side->map->list;
    const tess_listed_holder *holder =
        &list->holders[list->tile_starts[place.tile] + place.replica];
    return (tess_holder){holder->rank, holder->offset, holder->block};
  }
  const int64_t position = place.tile + tess_digits_place(&side->terms, place.term) +
                           tess_digits_place(&side->replicas, place.replica);
  return (tess_holder){side->mesh->devices[position], 0};
}

int tess_side_replicas(const tess_side *side, int64_t tile) {
  if (side->mesh) return side->replicas.span;
  const int64_t *starts = side->map->list->tile_starts;
  return (int)(starts[tile + 1] - starts[tile]);
}

tess_range tess_side_range(const tess_side *side, int axis, int part) {
  const tess_tile_map *map = side->map;
  const tess_windows *windows = &map->windows[axis];
  if (windows->starts) return (tess_range){windows->starts[part], windows->stops[part]};
  return tess_split_range(side->mesh, &map->sharding->spec.splits[axis], map->shape.dims[axis],
                          part);
}

tess_box tess_side_box(const tess_side *side, int64_t tile) {
  if (!side->mesh) return side->map->list->tiles[tile];
  tess_box box = {.shape.ndim = side->map->shape.ndim};
  for (int axis = 0; axis < box.shape.ndim; axis++) {
    const int part = tess_digits_read(&side->parts[axis], (int)tile);
    const tess_range range = tess_side_range(side, axis, part);
    box.origin[axis] = range.start;
    box.shape.dims[axis] = range.stop - range.start;
  }
  return box;
}

/* The first part that stops, or else starts, beyond an index. */
static int first_beyond(const tess_side *side, int axis, int64_t index, bool by_stop) {
  int low = 0;
  for (int high = side->parts[axis].span; low < high;) {
    const int middle = low + (high - low) / 2;
    const tess_range range = tess_side_range(side, axis, middle);
    if ((by_stop ? range.stop : range.start) > index) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

tess_range tess_side_parts_within(const tess_side *side, int axis, tess_range range) {
  if (range.stop <= range.start) return (tess_range){0, 0};
  const int first = first_beyond(side, axis, range.start, true);
  return (tess_range){first, tess_most(first, first_beyond(side, axis, range.stop - 1, false))};
}

static tess_range parts_meeting(const tess_side *side, const tess_box *query, int axis) {
  const int64_t start = query->origin[axis];
  return tess_side_parts_within(side, axis, (tess_range){start, start + query->shape.dims[axis]});
}

int64_t tess_side_reach(const tess_side *side, const tess_box *query) {
  int64_t tiles = 1;
  for (int axis = 0; axis < query->shape.ndim; axis++) {
    const tess_range parts = parts_meeting(side, query, axis);
    tiles *= parts.stop - parts.start;
  }
  return tiles;
}

typedef struct grid_search {
  const tess_side *side;
  tess_range parts[TESS_MAX_DIMS];
  tess_box box;
  tess_box_visitor *visit;
  void *argument;
} grid_search;

static bool search_from(grid_search *search, int axis, int position) {
  if (axis == search->box.shape.ndim)
    return search->visit(search->argument, position, &search->box);
  const tess_side *side = search->side;
  for (int part = (int)search->parts[axis].start; part < search->parts[axis].stop; part++) {
    const tess_range range = tess_side_range(side, axis, part);
    if (range.stop <= range.start) { /* a run of empty parts may be as long as the mesh */
      part = (int)tess_most(part, first_beyond(side, axis, range.start, true) - 1);
      continue;
    }
    search->box.origin[axis] = range.start;
    search->box.shape.dims[axis] = range.stop - range.start;
    if (!search_from(search, axis + 1, position + tess_digits_place(&side->parts[axis], part))) {
      return false;
    }
  }
  return true;
}

bool tess_side_search(const tess_side *side, const tess_box *query, int lane,
                      tess_box_visitor *visit, void *argument) {
  if (!side->mesh) return tess_box_index_search(side->map->list->index, query, visit, argument);
  grid_search search = {
      .side = side, .box.shape.ndim = query->shape.ndim, .visit = visit, .argument = argument};
  for (int axis = 0; axis < query->shape.ndim; axis++) {
    search.parts[axis] = parts_meeting(side, query, axis);
    if (search.parts[axis].start == search.parts[axis].stop) return true;
  }
  return search_from(&search, 0, lane);
}
