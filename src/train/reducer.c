/* Buckets of small gradients, and a window of sums in flight. */
#include "train/reducer.h"

#include "core/integer.h"
#include "device/staging.h"
#include "shard/sharding.h"

enum { SMALL_BYTES = 256 << 10, BUCKET_BYTES = 4 << 20 };

typedef struct member {
  tess_node *parameter; /* both held */
  tess_array *gradient;
} member;

/* Gradients of one dtype on one mesh, for which each mesh axis does the same: it is summed over, or
 * splits, or replicates. */
typedef struct tess_bucket {
  member *members;
  int64_t count;
  int64_t elements;
} tess_bucket;

/* A gradient takes the room of its largest tile, so that it has one offset on all ranks. */
static int64_t room_for(const tess_array *gradient) {
  const tess_spec *spec = &gradient->sharding->spec;
  int64_t room = 1;
  for (int axis = 0; axis < gradient->shape.ndim; axis++) {
    const tess_split *split = &spec->splits[axis];
    const int candidates = split->cuts ? tess_split_parts(spec->mesh, split) : 1;
    int64_t widest = 0;
    for (int part = 0; part < candidates; part++) {
      const tess_range range =
          tess_split_range(spec->mesh, split, gradient->shape.dims[axis], part);
      widest = tess_most(widest, range.stop - range.start);
    }
    room *= widest;
  }
  return room;
}

/* A move holds its terms until it is waited for, so the window bounds the memory that they take. */
static tess_array *begin_sum(tess_reducer *reducer, tess_array *terms) {
  tess_move **slot = &reducer->moves[reducer->move_count++ % TESS_SUMS_IN_FLIGHT];
  if (*slot) tess_move_wait(*slot);
  tess_drop(*slot);
  tess_array *sum =
      tess_array_move_begin(terms, tess_sharding_reduced(tess_context_of(terms), terms->sharding));
  *slot = tess_retain(sum->arriving);
  return sum;
}

/* The mesh axes along which the tiles differ, as bits. */
static uint32_t dividing_axes(const tess_spec *spec) {
  uint32_t axes = tess_spec_split_axes(spec);
  for (int axis = 0; axis < spec->mesh->axis_count; axis++) {
    if (spec->mesh->sizes[axis] == 1) axes &= ~(1U << axis);
  }
  return axes;
}

/* Ranks with different tiles have rows of their own. Replicas share a row, so that the executor
 * knows to give them the same bits. */
static tess_array *create_terms(const tess_bucket *bucket) {
  const tess_array *first = bucket->members[0].gradient;
  tess_context *ctx = tess_context_of(first);
  tess_spec spec = {.mesh = first->sharding->spec.mesh, .partial = first->sharding->spec.partial};
  tess_split *rows = &spec.splits[0];
  const uint32_t dividing = dividing_axes(&first->sharding->spec);
  for (int axis = 0; axis < spec.mesh->axis_count; axis++) {
    if (dividing >> axis & 1) rows->axes[rows->count++] = (int8_t)axis;
  }
  const tess_shape shape = TESS_SHAPE(tess_split_parts(spec.mesh, rows), bucket->elements);
  return tess_array_create(ctx, first->dtype, shape, tess_sharding_in_scope(ctx, &spec));
}

static void pack(const tess_bucket *bucket, tess_array *terms) {
  const int64_t size = tess_dtype_size(terms->dtype);
  TESS_AUTO_FREE tess_copy *boxes = TESS_NEW(tess_copy, bucket->count);
  int64_t box_count = 0, offset = 0, filled = 0;
  for (int64_t i = 0; i < bucket->count; offset += room_for(bucket->members[i++].gradient)) {
    const tess_array *gradient = bucket->members[i].gradient;
    if (gradient->count == 0) continue;
    const tess_shape tile = gradient->layout.shape;
    boxes[box_count++] =
        (tess_copy){tile, tess_strided_row_major(terms->data + offset * size, tile),
                    tess_array_strided(gradient)};
    filled += gradient->count;
  }
  if (filled < terms->count) tess_array_generate(terms, TESS_SEQUENCE_CONSTANT, 0, 0);
  TESS_LAUNCH(tess_context_of(terms), copy, size, boxes, box_count);
}

static void give_back(member taken, tess_array *sum) {
  if (taken.parameter->gradient) {
    tess_node_receive(taken.parameter, sum);
  } else {
    taken.parameter->gradient = tess_array_hold(sum);
  }
  tess_drop(taken.gradient);
  tess_drop(taken.parameter);
}

static void send_bucket(tess_reducer *reducer, tess_bucket *bucket) {
  tess_context *ctx = tess_context_of(bucket->members[0].gradient);
  const tess_scope scope = tess_scope_open(ctx);
  tess_array *terms = create_terms(bucket);
  pack(bucket, terms);
  const tess_array *sums = begin_sum(reducer, terms);
  int64_t offset = 0;
  for (int64_t i = 0; i < bucket->count; i++) {
    const tess_array *gradient = bucket->members[i].gradient;
    char *data = gradient->count ? sums->data + offset * tess_dtype_size(sums->dtype) : NULL;
    offset += room_for(gradient);
    const tess_sharding *reduced = tess_sharding_reduced(ctx, gradient->sharding);
    const tess_layout layout = tess_layout_row_major(gradient->layout.shape);
    give_back(bucket->members[i],
              tess_array_view(sums, gradient->shape, reduced, data, layout.strides));
  }
  tess_scope_close(scope);
  free(bucket->members);
  *bucket = reducer->buckets[--reducer->bucket_count];
}

static bool are_summed_alike(const tess_array *a, const tess_array *b) {
  const tess_spec *one = &a->sharding->spec, *other = &b->sharding->spec;
  return a->dtype == b->dtype && tess_mesh_same(one->mesh, other->mesh) &&
         one->partial == other->partial && dividing_axes(one) == dividing_axes(other);
}

static tess_bucket *bucket_for(tess_reducer *reducer, const tess_array *gradient) {
  for (int64_t i = 0; i < reducer->bucket_count; i++) {
    tess_bucket *bucket = &reducer->buckets[i];
    if (are_summed_alike(bucket->members[0].gradient, gradient)) return bucket;
  }
  tess_bucket *bucket = TESS_PUSH(reducer->buckets, reducer->bucket_count);
  *bucket = (tess_bucket){0};
  return bucket;
}

void tess_reducer_add(tess_reducer *reducer, tess_node *parameter) {
  tess_node_absorb(parameter);
  tess_array *gradient = parameter->gradient;
  if (!gradient || !gradient->sharding->spec.partial) return;
  tess_array_arrive(gradient);
  const int64_t size = tess_dtype_size(gradient->dtype), room = room_for(gradient);
  if (room * size > SMALL_BYTES || gradient->buffer->space != TESS_SPACE_DEVICE) {
    const tess_scope scope = tess_scope_open(tess_context_of(gradient));
    tess_array_assign(gradient, begin_sum(reducer, gradient));
    tess_scope_close(scope);
    return;
  }
  tess_bucket *bucket = bucket_for(reducer, gradient);
  *TESS_PUSH(bucket->members, bucket->count) =
      (member){tess_retain(parameter), TESS_TAKE(parameter->gradient)};
  bucket->elements += room;
  if (bucket->elements * size >= BUCKET_BYTES) send_bucket(reducer, bucket);
}

void tess_reducer_flush(tess_reducer *reducer) {
  while (reducer->bucket_count > 0) send_bucket(reducer, &reducer->buckets[0]);
  for (int i = 0; i < TESS_SUMS_IN_FLIGHT; i++) tess_drop(reducer->moves[i]);
  free(reducer->buckets);
  *reducer = (tess_reducer){0};
}
