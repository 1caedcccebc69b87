/* Tile maps: a grid is kept as its sharding, and anything else as an indexed list. */
#include "shard/tile_map.h"

#include "core/shape.h"

static int compare_placed(const void *left, const void *right) {
  const tess_placed_box *a = *(const tess_placed_box *const *)left;
  const tess_placed_box *b = *(const tess_placed_box *const *)right;
  const int order = tess_box_compare(&a->box, &b->box);
  if (order) return order;
  return tess_index_compare((int64_t[]){a->rank, a->block, a->offset},
                            (int64_t[]){b->rank, b->block, b->offset}, 3);
}

static void index_by_rank(tess_tile_list *list, int rank_count) {
  const int64_t count = list->tile_starts[list->count];
  int64_t *starts = list->rank_starts = TESS_NEW(int64_t, (int64_t)rank_count + 1);
  for (int64_t i = 0; i < count; i++) starts[list->holders[i].rank]++;
  for (int rank = 0; rank < rank_count; rank++) starts[rank + 1] += starts[rank];
  list->by_rank = TESS_NEW(int64_t, count);
  for (int64_t i = count - 1; i >= 0; i--) list->by_rank[--starts[list->holders[i].rank]] = i;
}

static tess_tile_list *list_create(const tess_placed_box *boxes, int64_t given, int rank_count) {
  TESS_AUTO_FREE const tess_placed_box **sorted = TESS_NEW(const tess_placed_box *, given);
  int64_t count = 0;
  for (int64_t i = 0; i < given; i++) {
    if (tess_shape_count(boxes[i].box.shape) > 0) sorted[count++] = &boxes[i];
  }
  qsort(sorted, (size_t)count, sizeof(const tess_placed_box *), compare_placed);

  tess_tile_list *list = TESS_NEW(tess_tile_list, 1);
  list->tiles = TESS_NEW(tess_box, count);
  list->holders = TESS_NEW(tess_listed_holder, count);
  list->tile_starts = TESS_NEW(int64_t, count + 1);
  for (int64_t i = 0; i < count; i++) {
    if (i == 0 || !tess_box_equal(&sorted[i]->box, &sorted[i - 1]->box)) {
      list->tiles[list->count++] = sorted[i]->box;
    }
    list->holders[i] =
        (tess_listed_holder){sorted[i]->rank, sorted[i]->offset, list->count - 1, sorted[i]->block};
    list->tile_starts[list->count] = i + 1;
    const int replicas = (int)(i + 1 - list->tile_starts[list->count - 1]);
    if (replicas > list->most_replicas) list->most_replicas = replicas;
  }
  list->index = tess_box_index_create(list->tiles, list->count);
  index_by_rank(list, rank_count);
  return list;
}

static void list_free(tess_tile_list *list) {
  tess_box_index_free(list->index);
  free(list->tiles);
  free(list->holders);
  free(list->tile_starts);
  free(list->by_rank);
  free(list->rank_starts);
  free(list);
}

tess_tile_map *tess_tile_map_from_boxes(tess_shape shape, const tess_placed_box *boxes,
                                        int64_t count, int rank_count) {
  tess_tile_map *map = TESS_NEW(tess_tile_map, 1);
  map->shape = shape;
  map->rank_count = rank_count;
  map->list = list_create(boxes, count, rank_count);
  return map;
}

tess_tile_map *tess_tile_map_of(const tess_sharding *sharding, tess_shape shape) {
  const tess_mesh *mesh = sharding->spec.mesh;
  tess_tile_map *map = TESS_NEW(tess_tile_map, 1);
  map->shape = shape;
  map->rank_count = mesh->rank_count;
  map->sharding = tess_retain(sharding);
  if (sharding->form == TESS_FORM_IRREGULAR) {
    TESS_AUTO_FREE tess_placed_box *boxes = TESS_NEW(tess_placed_box, mesh->device_count);
    for (int i = 0; i < mesh->device_count; i++) {
      boxes[i] = (tess_placed_box){sharding->boxes[i], mesh->devices[i]};
    }
    map->list = list_create(boxes, mesh->device_count, mesh->rank_count);
  }
  return map;
}

void tess_tile_map_set_windows(tess_tile_map *map, int axis, const int64_t *starts,
                               const int64_t *stops, bool periodic) {
  const tess_spec *spec = &map->sharding->spec;
  const int parts = tess_split_parts(spec->mesh, &spec->splits[axis]);
  tess_windows *windows = &map->windows[axis];
  free(windows->starts);
  free(windows->stops);
  windows->starts = tess_duplicate(starts, parts, sizeof *starts);
  windows->stops = tess_duplicate(stops, parts, sizeof *stops);
  windows->periodic = periodic && map->shape.dims[axis] > 0;
  map->windowed = true;
}

typedef struct overlap_search {
  int64_t own, other;
} overlap_search;

static bool is_own_tile(void *argument, int64_t tile, const tess_box *box) {
  (void)box;
  overlap_search *search = argument;
  search->other = tile;
  return tile == search->own;
}

bool tess_tile_list_overlaps(const tess_tile_list *list, int64_t *one, int64_t *other) {
  for (int64_t tile = 0; tile < list->count; tile++) {
    overlap_search search = {.own = tile};
    if (tess_box_index_search(list->index, &list->tiles[tile], is_own_tile, &search)) continue;
    *one = tile;
    *other = search.other;
    return true;
  }
  return false;
}

int64_t tess_tile_list_elements(const tess_tile_list *list) {
  int64_t count = 0;
  for (int64_t tile = 0; tile < list->count; tile++)
    count += tess_shape_count(list->tiles[tile].shape);
  return count;
}

void tess_tile_map_free(tess_tile_map *map) {
  if (!map) return;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    free(map->windows[axis].starts);
    free(map->windows[axis].stops);
  }
  if (map->list) list_free(map->list);
  tess_drop(map->sharding);
  free(map);
}
