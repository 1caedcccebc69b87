/* One rank's pieces. Who sends a cell, and who reduces which share of it, follow from formulas that
 * both ends work out alone. */
#include "core/integer.h"
#include "core/shape.h"
#include "shard/pairing.h"

typedef struct planner {
  const tess_pairing *pairing;
  int rank;
  tess_piece_sink sink;
  tess_place own;     /* in the side whose tile is being walked */
  tess_place partner; /* in the target, while one receiver is tried */
  int *reducers;      /* room for the replicas of a target tile */
} planner;

/* The replica of any source tile of `replicas` that is in line with a receiver. */
static int aligned_replica(const tess_side *source, int replicas, int receiver) {
  const int position = source->mesh ? source->mesh->positions[receiver] : -1;
  return position < 0 ? receiver % replicas : tess_digits_read(&source->replicas, position);
}

/* Counts the replicas of a source tile's term that are on a node, and gives the `wanted`-th of
 * them. It goes through the shorter of the two lists. */
static int replicas_on_node(const tess_pairing *pairing, tess_place *place, int node, int wanted) {
  const tess_side *source = &pairing->source;
  const tess_topology *topology = pairing->topology;
  const int *members = topology->members + topology->node_starts[node];
  const int member_count = topology->node_starts[node + 1] - topology->node_starts[node];
  const int replicas = tess_side_replicas(source, place->tile);
  int count = 0;
  for (int i = 0; i < tess_least(replicas, member_count); i++) {
    tess_place found = {place->tile, place->term, i};
    const bool there =
        replicas <= member_count
            ? topology->nodes[tess_side_holder(source, found).rank] == node
            : tess_side_find(source, place->tile, members[i], &found) && found.term == place->term;
    if (there && count++ == wanted) place->replica = found.replica;
  }
  return count;
}

/* Which replica of a source tile's term a receiver reads. */
static tess_place choose_source(const tess_pairing *pairing, int64_t tile, int term, int receiver) {
  const tess_side *source = &pairing->source;
  const int replicas = tess_side_replicas(source, tile);
  tess_place place = {tile, term, 0};
  if (replicas == 1) return place;
  tess_place own;
  if (!source->mesh && tess_side_find(source, tile, receiver, &own)) return own;
  place.replica = aligned_replica(source, replicas, receiver);
  const int *nodes = pairing->topology->nodes;
  if (pairing->grouped || nodes[tess_side_holder(source, place).rank] == nodes[receiver]) {
    return place;
  }
  const int nearby = replicas_on_node(pairing, &place, nodes[receiver], -1);
  if (nearby > 0) replicas_on_node(pairing, &place, nodes[receiver], receiver % nearby);
  return place;
}

/* The replicas of a cell's target that reduce it: those that hold one of its terms, since they need
 * one term less, or else all. It goes through the shorter of the two lists. */
static int find_reducers(const tess_pairing *pairing, const tess_cell *cell, int *reducers) {
  const tess_side *source = &pairing->source, *target = &pairing->target;
  const int replicas = tess_side_replicas(target, cell->target);
  const int terms = source->terms.span, holders = terms * source->replicas.span;
  int count = 0;
  tess_place found;
  for (int i = 0; replicas <= holders && i < replicas; i++) {
    const int rank = tess_side_holder(target, (tess_place){cell->target, 0, i}).rank;
    if (tess_side_find(source, cell->source, rank, &found)) reducers[count++] = i;
  }
  for (int i = 0; replicas > holders && i < holders; i++) {
    const int rank =
        tess_side_holder(source, (tess_place){cell->source, i % terms, i / terms}).rank;
    if (!tess_side_find(target, cell->target, rank, &found) || found.term != 0) continue;
    reducers[count++] = found.replica;
  }
  if (count > 0) return count;
  for (int i = 0; i < replicas; i++) reducers[i] = i;
  return replicas;
}

/* Share `index` of `count`: whole slabs of the outermost axis if the largest is at most an eighth
 * over the mean, and otherwise a flat range. */
static int cut_share(tess_shape shape, int count, int index, tess_box *boxes) {
  int outer = 0;
  while (outer < shape.ndim && shape.dims[outer] == 1) outer++;
  const int64_t slabs = outer < shape.ndim ? shape.dims[outer] : 1;
  const bool balanced = tess_round_up(slabs, count) - slabs <= slabs / 8;
  const int64_t units = balanced ? slabs : tess_shape_count(shape);
  const int64_t unit = tess_shape_count(shape) / units;
  return tess_range_boxes(shape, unit * tess_split_start(units, count, index),
                          unit * tess_split_start(units, count, index + 1), boxes);
}

static tess_piece piece_of(const tess_cell *cell, const tess_box *part) {
  tess_piece piece = {.shape = part->shape};
  for (int axis = 0; axis < part->shape.ndim; axis++) {
    piece.source.start[axis] = cell->source_start[axis] + part->origin[axis];
    piece.target.start[axis] = cell->target_start[axis] + part->origin[axis];
  }
  return piece;
}

static void place_corner(tess_corner *corner, tess_holder holder) {
  corner->block = holder.block;
  corner->offset = holder.offset;
}

static void receive_terms(const planner *self, const tess_cell *cell, const tess_box *part) {
  const tess_pairing *pairing = self->pairing;
  tess_piece piece = piece_of(cell, part);
  place_corner(&piece.target, tess_side_holder(&pairing->target, self->own));
  for (int term = 0; term < pairing->source.terms.span; term++) {
    const tess_holder sender =
        tess_side_holder(&pairing->source, choose_source(pairing, cell->source, term, self->rank));
    piece.peer = sender.rank;
    place_corner(&piece.source, sender);
    self->sink.receive(self->sink.argument, 0, &piece);
  }
}

/* The second stage, for one box of a reducer's share. */
static void spread_share(const planner *self, const tess_cell *cell, const tess_box *part,
                         int reducer) {
  const tess_side *target = &self->pairing->target;
  const tess_holder sender = tess_side_holder(target, (tess_place){cell->target, 0, reducer});
  tess_piece piece = piece_of(cell, part);
  piece.source = piece.target;
  place_corner(&piece.source, sender);
  if (reducer != self->own.replica) {
    piece.peer = sender.rank;
    place_corner(&piece.target, tess_side_holder(target, self->own));
    self->sink.receive(self->sink.argument, 1, &piece);
    return;
  }
  for (int i = 0; self->sink.send && i < tess_side_replicas(target, cell->target); i++) {
    const tess_holder receiver = tess_side_holder(target, (tess_place){cell->target, 0, i});
    piece.peer = receiver.rank;
    place_corner(&piece.target, receiver);
    if (receiver.rank != self->rank) self->sink.send(self->sink.argument, 1, &piece);
  }
}

static bool receive_cell(void *argument, const tess_cell *cell) {
  const planner *self = argument;
  if (!self->pairing->shared) {
    receive_terms(self, cell, &(tess_box){.shape = cell->shape});
    return true;
  }
  const int count = find_reducers(self->pairing, cell, self->reducers);
  for (int i = 0; i < count; i++) {
    tess_box parts[TESS_MAX_RANGE_BOXES];
    const int part_count = cut_share(cell->shape, count, i, parts);
    for (int part = 0; part < part_count; part++) {
      if (self->reducers[i] == self->own.replica) receive_terms(self, cell, &parts[part]);
      spread_share(self, cell, &parts[part], self->reducers[i]);
    }
  }
  return true;
}

/* Sends a replica of the cell's target its share, if it is this rank that it reads. */
static void offer(const planner *self, const tess_cell *cell, int replica, int share, int shares) {
  const tess_pairing *pairing = self->pairing;
  const tess_holder receiver =
      tess_side_holder(&pairing->target, (tess_place){cell->target, 0, replica});
  if (receiver.rank == self->rank) return;
  const tess_place chosen = choose_source(pairing, cell->source, self->own.term, receiver.rank);
  if (chosen.replica != self->own.replica) return;
  tess_box parts[TESS_MAX_RANGE_BOXES];
  parts[0] = (tess_box){.shape = cell->shape};
  const int part_count = shares == 1 ? 1 : cut_share(cell->shape, shares, share, parts);
  for (int part = 0; part < part_count; part++) {
    tess_piece piece = piece_of(cell, &parts[part]);
    piece.peer = receiver.rank;
    place_corner(&piece.source, tess_side_holder(&pairing->source, self->own));
    place_corner(&piece.target, receiver);
    self->sink.send(self->sink.argument, 0, &piece);
  }
}

static bool send_cell(void *argument, const tess_cell *cell) {
  const planner *self = argument;
  if (self->pairing->shared) {
    const int count = find_reducers(self->pairing, cell, self->reducers);
    for (int i = 0; i < count; i++) offer(self, cell, self->reducers[i], i, count);
  } else {
    const int count = tess_side_replicas(&self->pairing->target, cell->target);
    for (int i = 0; i < count; i++) offer(self, cell, i, 0, 1);
  }
  return true;
}

static bool send_cell_to_partner(void *argument, const tess_cell *cell) {
  const planner *self = argument;
  offer(self, cell, self->partner.replica, 0, 1);
  return true;
}

static void try_receiver(planner *self, int receiver) {
  const tess_side *target = &self->pairing->target;
  if (tess_side_place_count(target, receiver) == 0) return;
  self->partner = tess_side_place(target, receiver, 0);
  const int lane = tess_digits_read(&target->lanes, (int)self->own.tile);
  if (self->partner.term != 0 ||
      tess_digits_read(&target->lanes, (int)self->partner.tile) != lane) {
    return;
  }
  tess_cells_between(self->pairing, self->own.tile, self->partner.tile, send_cell_to_partner, self);
}

/* Only the ranks in line with this replica, and those of its node, can choose it. */
static void send_to_aligned(planner *self) {
  const tess_side *source = &self->pairing->source;
  const tess_mesh *mesh = source->mesh;
  const int replicas = source->replicas.span;
  tess_digits others = source->terms;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++)
    tess_digits_take(&others, &source->parts[axis], ~0U);
  const int position = mesh->positions[self->rank];
  const int first = position - tess_digits_keep(&others, position);
  for (int i = 0; i < others.span; i++) {
    try_receiver(self, mesh->devices[first + tess_digits_place(&others, i)]);
  }
  const int64_t outside = mesh->device_count < mesh->rank_count ? mesh->rank_count : 0;
  for (int64_t rank = self->own.replica; rank < outside; rank += replicas) {
    if (mesh->positions[rank] < 0) try_receiver(self, (int)rank);
  }
  const tess_topology *topology = self->pairing->topology;
  if (topology->node_count == 1 || self->pairing->grouped) return;
  const int node = topology->nodes[self->rank];
  for (int i = topology->node_starts[node]; i < topology->node_starts[node + 1]; i++) {
    const int rank = topology->members[i];
    if (aligned_replica(source, replicas, rank) != self->own.replica) try_receiver(self, rank);
  }
}

/* Whether there are fewer ranks in line with this one than ranks that want some of its tile. */
static bool aligned_are_fewer(const planner *self) {
  const tess_side *source = &self->pairing->source, *target = &self->pairing->target;
  if (!target->mesh || source->replicas.span == 1 || self->pairing->shared) return false;
  const tess_box box = tess_side_box(source, self->own.tile);
  const int64_t wanting = tess_side_reach(target, &box) * target->replicas.span;
  return source->mesh->rank_count / source->replicas.span < wanting;
}

void tess_pairing_pieces(const tess_pairing *pairing, int rank, tess_piece_sink sink) {
  const tess_side *source = &pairing->source, *target = &pairing->target;
  const int replicas = target->mesh ? target->replicas.span : target->map->list->most_replicas;
  TESS_AUTO_FREE int *reducers = pairing->shared ? TESS_NEW(int, replicas) : NULL;
  planner self = {.pairing = pairing, .rank = rank, .sink = sink, .reducers = reducers};
  for (int64_t i = 0; i < tess_side_place_count(target, rank); i++) {
    self.own = tess_side_place(target, rank, i);
    if (self.own.term == 0) tess_cells_of_target(pairing, self.own.tile, receive_cell, &self);
  }
  if (!sink.send || pairing->pattern <= TESS_PATTERN_LOCAL) return;
  for (int64_t i = 0; i < tess_side_place_count(source, rank); i++) {
    self.own = tess_side_place(source, rank, i);
    if (aligned_are_fewer(&self)) {
      send_to_aligned(&self);
    } else {
      tess_cells_of_source(pairing, self.own.tile, send_cell, &self);
    }
  }
}
