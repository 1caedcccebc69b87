/* Applies plans and checks them. */
#include "shard/simulation.h"

#include <inttypes.h>
#include <string.h>

#include "core/integer.h"
#include "core/shape.h"
#include "harness/check.h"
#include "shard/pairing.h"

typedef struct simulation {
  holding *source, *target;
  const tess_topology *topology;
  int ranks;
  int64_t count;     /* of the array's elements */
  uint64_t *holders; /* of each element: a bit for each rank that has a term of it */
  tess_plan *plans[DRAW_MAX_RANKS];
  int64_t received[DRAW_MAX_RANKS];
  tess_digits lanes;
} simulation;

static const char *text_of(const holding *side) {
  return side->drawn.sharding ? tess_sharding_text(side->drawn.sharding) : "a list";
}

#define EXPECT(condition)                                                                \
  CHECK(condition, "%s, for %s on %d ranks from %s to %s%s", #condition,                 \
        tess_shape_text(run->source->map->shape).text, run->ranks, text_of(run->source), \
        text_of(run->target), run->target->map->windowed ? " in windows" : "")

static int64_t term_value(int64_t element, int term) {
  uint64_t seed = (uint64_t)element * 1000 + (uint64_t)term;
  return draw_below(&seed, 2000001) - 1000000;
}

static int64_t combine(tess_reduction reduction, int64_t a, int64_t b) {
  if (reduction == TESS_SUM) return a + b;
  return reduction == TESS_MAX ? tess_most(a, b) : tess_least(a, b);
}

static void fill_source(simulation *run) {
  for (int rank = 0; rank < run->ranks; rank++) {
    const memory *buffer = &run->source->ranks[rank];
    for (int64_t slot = 0; slot < buffer->size; slot++) {
      const int64_t element = buffer->elements[slot];
      if (element < 0) continue;
      buffer->values[slot] = term_value(element, run->source->drawn.term[rank]);
      run->holders[element] |= UINT64_C(1) << rank;
    }
  }
}

static bool same_corner(const tess_corner *a, const tess_corner *b, int ndim) {
  return a->offset == b->offset && tess_index_compare(a->start, b->start, ndim) == 0;
}

static bool same_source(const tess_piece *a, const tess_piece *b) {
  return tess_shape_equal(a->shape, b->shape) && same_corner(&a->source, &b->source, a->shape.ndim);
}

static bool same_target(const tess_piece *a, const tess_piece *b) {
  return tess_shape_equal(a->shape, b->shape) && same_corner(&a->target, &b->target, a->shape.ndim);
}

/* Each receive from another rank is that rank's next send to this one, and no send is left over. */
static void check_agreement(const simulation *run, int index) {
  int64_t unmatched = 0;
  for (int rank = 0; rank < run->ranks; rank++) {
    const tess_stage *stage = &run->plans[rank]->stages[index];
    int64_t cursors[DRAW_MAX_RANKS] = {0};
    unmatched += stage->send_count;
    for (int64_t i = 0; i < stage->receive_count; i++) {
      const tess_piece *piece = &stage->receives[i];
      if (piece->peer == rank) continue;
      const tess_stage *peer = &run->plans[piece->peer]->stages[index];
      int64_t *at = &cursors[piece->peer];
      while (*at < peer->send_count && peer->sends[*at].peer != rank) ++*at;
      EXPECT(*at < peer->send_count);
      EXPECT(same_source(piece, &peer->sends[*at]) && same_target(piece, &peer->sends[*at]));
      ++*at;
      unmatched--;
    }
  }
  EXPECT(unmatched == 0);
}

static void check_busiest(const simulation *run, int rank, const tess_stage *stage) {
  int64_t load = 0;
  for (int64_t i = 0; i < stage->receive_count; i++) {
    if (stage->receives[i].peer != rank) load += tess_shape_count(stage->receives[i].shape);
  }
  for (int64_t i = 0; i < stage->send_count; i++) {
    if (i > 0 && same_source(&stage->sends[i], &stage->sends[i - 1])) continue;
    for (int64_t j = 0; j < i; j++) EXPECT(!same_source(&stage->sends[i], &stage->sends[j]));
    load += tess_shape_count(stage->sends[i].shape);
  }
  EXPECT(load <= stage->busiest);
}

static int64_t slot_of(const memory *buffer, const tess_corner *corner, const tess_shape *shape,
                       int64_t i) {
  int64_t slot = corner->offset;
  for (int axis = shape->ndim - 1; axis >= 0; i /= shape->dims[axis--]) {
    slot += (corner->start[axis] + i % shape->dims[axis]) * buffer->strides[axis];
  }
  return slot;
}

static void apply_piece(simulation *run, int rank, int index, const tess_piece *piece, bool first) {
  const memory *from = &(index == 0 ? run->source : run->target)->ranks[piece->peer];
  const memory *to = &run->target->ranks[rank];
  const int64_t count = tess_shape_count(piece->shape);
  EXPECT(count > 0);
  for (int64_t i = 0; i < count; i++) {
    const int64_t read = slot_of(from, &piece->source, &piece->shape, i);
    const int64_t written = slot_of(to, &piece->target, &piece->shape, i);
    EXPECT(read >= 0 && read < from->size && written >= 0 && written < to->size);
    EXPECT(to->elements[written] >= 0 && to->elements[written] == from->elements[read]);
    /* The first stage's writes count 1, and the second's 2: it may read only what the first wrote.
     */
    EXPECT(index == 0 || from->writes[read] == 1);
    EXPECT(to->writes[written] == (first ? 0 : 1));
    to->writes[written] = index + 1;
    to->values[written] =
        first ? from->values[read]
              : combine(run->plans[rank]->reduction, to->values[written], from->values[read]);
  }
  if (piece->peer != rank) run->received[rank] += count;
}

static int lane_of(const simulation *run, int rank) {
  if (run->lanes.span == 1) return 0;
  return tess_digits_read(&run->lanes, run->source->drawn.sharding->spec.mesh->positions[rank]);
}

/* Outside a collective, a piece crosses nodes only if its lane has no replica on the receiver's. */
static void check_nearest(const simulation *run, int rank, const tess_piece *piece) {
  const int *nodes = run->topology->nodes, *terms = run->source->drawn.term;
  if (run->plans[0]->pattern != TESS_PATTERN_POINT_TO_POINT) return;
  const memory *from = &run->source->ranks[piece->peer];
  const int64_t element = from->elements[slot_of(from, &piece->source, &piece->shape, 0)];
  for (int other = 0; other < run->ranks; other++) {
    if (!(run->holders[element] >> other & 1) || terms[other] != terms[piece->peer]) continue;
    if (lane_of(run, other) != lane_of(run, rank)) continue;
    EXPECT(nodes[other] != nodes[rank] || nodes[piece->peer] == nodes[rank]);
    EXPECT(other != rank || piece->peer == rank);
  }
}

static void apply_stage(simulation *run, int index) {
  const int *terms = run->source->drawn.term;
  for (int rank = 0; rank < run->ranks; rank++) {
    const tess_stage *stage = &run->plans[rank]->stages[index];
    EXPECT(stage->terms == run->plans[0]->stages[index].terms);
    EXPECT(stage->busiest == run->plans[0]->stages[index].busiest);
    EXPECT(stage->receive_count % stage->terms == 0);
    check_busiest(run, rank, stage);
    for (int64_t i = 0; i < stage->receive_count; i++) {
      const tess_piece *piece = &stage->receives[i];
      const bool first = i % stage->terms == 0;
      EXPECT(first ||
             (same_target(piece, piece - 1) && terms[piece->peer] > terms[piece[-1].peer]));
      apply_piece(run, rank, index, piece, first);
      if (index == 0) check_nearest(run, rank, piece);
    }
  }
}

/* Every wanted slot is written, replicas are equal, and the target's terms give the array. */
static void check_values(const simulation *run) {
  const drawn_sharding *from = &run->source->drawn, *to = &run->target->drawn;
  TESS_AUTO_FREE int64_t *terms = TESS_NEW(int64_t, run->count * to->terms);
  TESS_AUTO_FREE bool *seen = TESS_NEW(bool, run->count * to->terms);
  for (int rank = 0; rank < run->ranks; rank++) {
    const memory *buffer = &run->target->ranks[rank];
    for (int64_t slot = 0; slot < buffer->size; slot++) {
      const int64_t element = buffer->elements[slot];
      if (element < 0 || !run->holders[element]) continue;
      EXPECT((buffer->writes[slot] == 0) == run->plans[rank]->zeroes_target);
      const int64_t at = element * to->terms + to->term[rank];
      EXPECT(!seen[at] || terms[at] == buffer->values[slot]);
      seen[at] = true;
      terms[at] = buffer->values[slot];
    }
  }
  for (int64_t element = 0; element < run->count; element++) {
    if (!seen[element * to->terms]) continue;
    int64_t expected = term_value(element, 0), actual = terms[element * to->terms];
    for (int term = 1; term < from->terms; term++) {
      expected = combine(from->reduction, expected, term_value(element, term));
    }
    for (int term = 1; term < to->terms; term++) {
      actual = combine(to->reduction, actual, terms[element * to->terms + term]);
    }
    EXPECT(actual == expected);
  }
}

/* A plain move gives each rank just what it lacks. A ring passes an element through its T holders
 * and R receivers in T + R - 1 steps, or one fewer if a rank is both, once in each lane. Windows
 * and lists may want an element in several tiles, so they have a bound for each slot. */
static void check_traffic(const simulation *run, int64_t moved) {
  const int terms = run->plans[0]->stages[0].terms;
  TESS_AUTO_FREE uint64_t *receivers = TESS_NEW(uint64_t, run->count);
  int64_t direct = 0, ring = 0;
  for (int rank = 0; rank < run->ranks; rank++) {
    const memory *buffer = &run->target->ranks[rank];
    int64_t lacking = 0;
    for (int64_t slot = 0; slot < buffer->size; slot++) {
      if (buffer->writes[slot] == 0) continue;
      lacking += terms - (int)(run->holders[buffer->elements[slot]] >> rank & 1);
      receivers[buffer->elements[slot]] |= UINT64_C(1) << rank;
    }
    EXPECT(terms > 1 || run->received[rank] == lacking);
    direct += lacking;
  }
  EXPECT(moved <= direct);
  if (terms == 1 || !run->target->drawn.sharding || run->target->map->windowed) return;
  for (int64_t element = 0; element < run->count; element++) {
    const bool both = (receivers[element] & run->holders[element]) != 0;
    ring += __builtin_popcountll(receivers[element]) + run->lanes.span * (terms - 1 - both);
  }
  EXPECT(moved == ring);
}

static int64_t reduced(const simulation *run, const tess_collective_group *group, int64_t slot) {
  int64_t value = 0;
  for (int i = 0; i < group->size; i++) {
    const memory *from = &run->source->ranks[group->ranks[i]];
    EXPECT(slot < from->size);
    value = i ? combine(run->plans[0]->reduction, value, from->values[slot]) : from->values[slot];
  }
  return value;
}

/* What the flat collective, as MPI defines it, leaves in one slot of a member's target. */
static int64_t collective_value(const simulation *run, const tess_collective_group *group,
                                int64_t slot) {
  int member = 0;
  switch (run->plans[0]->pattern) {
    case TESS_PATTERN_BROADCAST: member = group->root; break;
    case TESS_PATTERN_ALL_GATHER:
      while (slot >= group->counts[member]) slot -= group->counts[member++];
      break;
    case TESS_PATTERN_ALL_TO_ALL:
      member = (int)(slot / group->counts[0]);
      slot = slot % group->counts[0] + group->own * group->counts[0];
      break;
    case TESS_PATTERN_REDUCE_SCATTER:
      for (int i = 0; i < group->own; i++) slot += group->counts[i];
      return reduced(run, group, slot);
    default: return reduced(run, group, slot);
  }
  EXPECT(slot < run->source->ranks[group->ranks[member]].size);
  return run->source->ranks[group->ranks[member]].values[slot];
}

static void check_counts(const simulation *run, int rank, const tess_collective_group *group) {
  const int64_t had = run->source->ranks[rank].size, wanted = run->target->ranks[rank].size;
  const int64_t own = group->counts[group->own];
  const bool root = group->own == group->root;
  int64_t total = 0;
  for (int i = 0; i < group->size; i++) total += group->counts[i];
  EXPECT(total > 0);
  switch (run->plans[0]->pattern) {
    case TESS_PATTERN_ALL_GATHER: EXPECT(had == own && wanted == total); break;
    case TESS_PATTERN_REDUCE_SCATTER: EXPECT(had == total && wanted == own); break;
    case TESS_PATTERN_ALL_REDUCE: EXPECT(had == own && wanted == own); break;
    case TESS_PATTERN_REDUCE: EXPECT(had == own && wanted == (root ? own : 0)); break;
    case TESS_PATTERN_BROADCAST: EXPECT(wanted == own && had == (root ? own : 0)); break;
    default:
      EXPECT(run->plans[0]->pattern == TESS_PATTERN_ALL_TO_ALL);
      EXPECT(had == total && wanted == total && own * group->size == total);
  }
}

static int first_member(const tess_plan *plan) {
  return plan->group.size ? plan->group.ranks[0] : -1;
}

static void check_group(const simulation *run, int rank) {
  const tess_plan *plan = run->plans[rank];
  const tess_collective_group *group = &plan->group;
  for (int index = 0; index < plan->stage_count; index++) {
    for (int64_t i = 0; i < plan->stages[index].receive_count; i++) {
      EXPECT(first_member(run->plans[plan->stages[index].receives[i].peer]) == first_member(plan));
    }
  }
  if (group->size == 0) return;
  EXPECT(group->size > 1 && group->ranks[group->own] == rank && !plan->zeroes_target);
  for (int i = 0; i < group->size; i++) {
    const tess_collective_group *other = &run->plans[group->ranks[i]]->group;
    EXPECT(other->size == group->size && other->root == group->root);
    EXPECT(other->own == i && other->counts[group->own] == group->counts[group->own]);
    EXPECT(memcmp(other->ranks, group->ranks, (size_t)group->size * sizeof(int)) == 0);
  }
  check_counts(run, rank, group);
  const memory *to = &run->target->ranks[rank];
  for (int64_t slot = 0; slot < to->size; slot++) {
    EXPECT(to->values[slot] == collective_value(run, group, slot));
  }
}

static void check_identity(const simulation *run, int rank) {
  const memory *from = &run->source->ranks[rank], *to = &run->target->ranks[rank];
  EXPECT(from->size == to->size && !run->plans[rank]->zeroes_target);
  for (int64_t slot = 0; slot < to->size; slot++) EXPECT(from->values[slot] == to->values[slot]);
}

static void release(holding *side) {
  for (int rank = 0; rank < DRAW_MAX_RANKS; rank++) {
    free(side->ranks[rank].elements);
    free(side->ranks[rank].values);
    free(side->ranks[rank].writes);
  }
  tess_tile_map_free(side->map);
  free(side);
}

static outcome run_and_check(simulation *run) {
  CHECK(run->plans[0], "there are no ranks");
  outcome result = {run->plans[0]->pattern, run->plans[0]->stage_count};
  for (int rank = 0; rank < run->ranks; rank++) {
    const tess_plan *plan = run->plans[rank];
    EXPECT(plan->pattern == result.pattern && plan->stage_count == result.stage_count);
  }
  for (int index = 0; index < result.stage_count; index++) {
    check_agreement(run, index);
    apply_stage(run, index);
  }
  check_values(run);
  for (int rank = 0; rank < run->ranks; rank++) {
    check_group(run, rank);
    if (result.pattern == TESS_PATTERN_IDENTITY) check_identity(run, rank);
    result.grouped_ranks += run->plans[rank]->group.size > 0;
    result.moved += run->received[rank];
  }
  EXPECT((result.moved == 0) == (result.pattern <= TESS_PATTERN_LOCAL));
  check_traffic(run, result.moved);
  return result;
}

outcome simulate(holding *source, holding *target, const tess_topology *topology) {
  simulation run = {source, target, topology, topology->rank_count};
  run.count = tess_shape_count(source->map->shape);
  run.holders = TESS_NEW(uint64_t, run.count);
  fill_source(&run);
  tess_pairing pairing;
  tess_pairing_init(&pairing, source->map, target->map, topology);
  run.lanes = pairing.source.lanes;
  for (int rank = 0; rank < run.ranks; rank++) {
    run.plans[rank] = tess_plan_create(source->map, target->map, topology, rank);
  }
  const outcome result = run_and_check(&run);
  for (int rank = 0; rank < run.ranks; rank++) tess_drop(run.plans[rank]);
  free(run.holders);
  release(source);
  release(target);
  return result;
}
