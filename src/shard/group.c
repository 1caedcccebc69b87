/* A rank's group in a plan that is one collective. Each test of flatness looks only at what all
 * members know alike, so that they reach one answer. */
#include "core/shape.h"
#include "shard/pairing.h"

static tess_box tile_of(const tess_side *side, int rank) {
  tess_box box;
  tess_sharding_box(side->map->sharding, side->map->shape, rank, &box);
  return box;
}

static tess_collective_group group_of(int size) {
  return (tess_collective_group){
      .size = size, .ranks = TESS_NEW(int, size), .counts = TESS_NEW(int64_t, size)};
}

/* The ranks whose positions in the source's mesh differ from `rank`'s in the member digits. */
static tess_collective_group members_around(const tess_pairing *pairing, int rank) {
  const tess_mesh *mesh = pairing->source.mesh;
  const int position = mesh->positions[rank];
  if (position < 0) return (tess_collective_group){0};
  const int first = position - tess_digits_keep(&pairing->members, position);
  tess_collective_group group = group_of(pairing->members.span);
  for (int i = 0; i < group.size; i++) {
    group.ranks[i] = mesh->devices[first + tess_digits_place(&pairing->members, i)];
  }
  return group;
}

static tess_collective_group all_of(const tess_mesh *mesh) {
  tess_collective_group group = group_of(mesh->device_count);
  for (int i = 0; i < group.size; i++) group.ranks[i] = mesh->devices[i];
  return group;
}

static bool find_member(const tess_collective_group *group, int rank, int *index) {
  for (*index = 0; *index < group->size; ++*index) {
    if (group->ranks[*index] == rank) return true;
  }
  return false;
}

/* Sets the counts to what the members' tiles on one side have of `whole`. True if those parts lie
 * end to end in it. */
static bool count_parts(tess_collective_group *group, const tess_side *side,
                        const tess_box *whole) {
  int64_t offset = 0;
  for (int i = 0; i < group->size; i++) {
    tess_box part = tile_of(side, group->ranks[i]);
    const bool any = tess_box_intersect(whole, &part, &part);
    if (any && !tess_box_is_range(whole, &part, offset)) return false;
    group->counts[i] = tess_shape_count(part.shape);
    offset += group->counts[i];
  }
  return offset > 0;
}

static bool has_one_shape(const tess_collective_group *group, const tess_side *side) {
  const tess_shape first = tile_of(side, group->ranks[0]).shape;
  for (int i = 1; i < group->size; i++) {
    if (!tess_shape_equal(first, tile_of(side, group->ranks[i]).shape)) return false;
  }
  return true;
}

static bool count_members(const tess_pairing *pairing, tess_collective_group *group) {
  const tess_side *source = &pairing->source, *target = &pairing->target;
  const tess_box had = tile_of(source, group->ranks[group->root]);
  const tess_box wanted = tile_of(target, group->ranks[group->root]);
  switch (pairing->pattern) {
    case TESS_PATTERN_ALL_GATHER: return count_parts(group, source, &wanted);
    case TESS_PATTERN_REDUCE_SCATTER: return count_parts(group, target, &had);
    case TESS_PATTERN_ALL_TO_ALL:
      return has_one_shape(group, source) && has_one_shape(group, target) &&
             count_parts(group, source, &wanted) && count_parts(group, target, &had);
    default:
      for (int i = 0; i < group->size; i++) group->counts[i] = tess_shape_count(had.shape);
      return group->counts[0] > 0;
  }
}

tess_collective_group tess_pairing_group(const tess_pairing *pairing, int rank) {
  if (!pairing->grouped) return (tess_collective_group){0};
  const bool broadcast = pairing->pattern == TESS_PATTERN_BROADCAST;
  const bool rooted = broadcast || pairing->pattern == TESS_PATTERN_REDUCE;
  const int root = (broadcast ? pairing->source.mesh : pairing->target.mesh)->devices[0];
  tess_collective_group group =
      broadcast ? all_of(pairing->target.mesh) : members_around(pairing, rooted ? root : rank);
  group.has_twin = pairing->twinned;
  if (find_member(&group, rank, &group.own) &&
      (!rooted || find_member(&group, root, &group.root)) && count_members(pairing, &group)) {
    return group;
  }
  free(group.ranks);
  free(group.counts);
  return (tess_collective_group){0};
}
