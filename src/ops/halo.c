/* Halo exchange: a move into windows that overlap. */
#include <inttypes.h>
#include <tessera/collectives.h>

#include "core/integer.h"
#include "core/options.h"
#include "device/staging.h"
#include "ops/pointwise.h"

/* One axis of the array, and how each of its parts grows. */
typedef struct growth {
  int axis, parts;
  const int64_t *cuts;
  int64_t before, after;
  bool periodic;
} growth;

static growth growth_of(tess_context *ctx, const tess_spec *spec, tess_shape shape,
                        const tess_halo_options *options, int axis) {
  const tess_split *split = &spec->splits[axis];
  return (growth){axis,
                  tess_split_parts(spec->mesh, split),
                  tess_cuts_of(ctx, spec->mesh, split, shape.dims[axis]),
                  options->before[axis],
                  options->after[axis],
                  options->periodic[axis] != 0};
}

/* Where a part starts. Parts outside [0, parts) are those of the array's repetitions. */
static int64_t start_of(const growth *g, int64_t part) {
  const int64_t within = (part % g->parts + g->parts) % g->parts;
  return g->cuts[within] + (part - within) / g->parts * g->cuts[g->parts];
}

static int64_t grown_start_of(const growth *g, int64_t part) {
  return start_of(g, part) + part * (g->before + g->after);
}

/* What the grown part `offset` places away has of `part`'s own range: `window` in the grown array,
 * which is `at` from the start of `part`. False if no part further off has any. */
static bool overlap_of(const growth *g, int part, int64_t offset, tess_range *window, int64_t *at) {
  const int64_t other = part + offset;
  const int64_t first = start_of(g, other) - g->before, last = start_of(g, other + 1) + g->after;
  const int64_t start = tess_clamp(g->cuts[part], first, last);
  const int64_t stop = tess_clamp(g->cuts[part + 1], first, last);
  const int64_t shift = grown_start_of(g, other) - first;
  *window = (tess_range){start + shift, stop + shift};
  *at = start - g->cuts[part];
  if (!g->periodic && (other < 0 || other >= g->parts)) {
    window->start = window->stop = other < 0 ? 0 : grown_start_of(g, g->parts);
    return false;
  }
  return offset >= 0 ? first < g->cuts[part + 1] : last > g->cuts[part];
}

static int own_part(const tess_array *array, int axis) {
  const tess_spec *spec = &array->sharding->spec;
  const tess_split *split = &spec->splits[axis];
  int coordinates[TESS_MAX_MESH_AXES], part = 0;
  if (!tess_mesh_locate(spec->mesh, tess_context_of(array)->rank, coordinates)) return 0;
  for (int i = 0; i < split->count; i++) {
    part = part * spec->mesh->sizes[split->axes[i]] + coordinates[split->axes[i]];
  }
  return part;
}

/* Adds to each tile of `sum` what the grown tile `offset` places away has of it. */
static bool add_overlaps(tess_array *sum, tess_array *grown, const growth *g, int64_t offset) {
  tess_context *ctx = tess_context_of(sum);
  TESS_FRAME(ctx);
  int64_t *starts = tess_cuts_create(ctx, g->parts), *stops = tess_cuts_create(ctx, g->parts);
  const int own = own_part(sum, g->axis);
  int64_t index[TESS_MAX_DIMS] = {0};
  bool any = false;
  for (int part = 0; part < g->parts; part++) {
    tess_range window;
    int64_t at;
    any |= overlap_of(g, part, offset, &window, &at);
    starts[part] = window.start;
    stops[part] = window.stop;
    if (part == own) index[g->axis] = at;
  }
  if (!any) return false;
  tess_shape shape = sum->layout.shape;
  shape.dims[g->axis] = sum->held ? stops[own] - starts[own] : 0;
  const tess_array *term = tess_array_create(ctx, sum->dtype, shape, tess_sharding_replicated(ctx));
  TESS_AUTO(tess_tile_map) map = tess_tile_map_of(grown->sharding, grown->shape);
  tess_tile_map_set_windows(map, g->axis, starts, stops, g->periodic);
  tess_array_move_to_map(grown, map, term->buffer, tess_array_strided(term));
  if (term->count == 0) return true;
  const tess_strided tile = tess_array_strided(sum);
  const tess_strided terms[] = {
      tess_strided_at(&tile, shape.ndim, index, tess_dtype_size(sum->dtype)),
      tess_array_strided(term)};
  TESS_LAUNCH(ctx, combine, sum->dtype, TESS_SUM, &(tess_combine){shape, terms[0], terms, 2}, 1);
  return true;
}

/* A halo with corners is one along each axis in turn, so its gradient folds one axis at a time. */
static tess_status halo_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  const tess_node *input = node->inputs[0];
  const tess_spec *inner = &input->sharding->spec;
  gradient = tess_cast_terms(gradient, tess_dtype_widened(gradient->dtype));
  tess_array *grown = tess_array_move(gradient, tess_node_plain(node));
  for (int axis = 0; axis < input->shape.ndim; axis++) {
    const growth g = growth_of(ctx, inner, input->shape, node->details, axis);
    if (g.before + g.after == 0) continue;
    tess_spec spec = grown->sharding->spec;
    tess_shape shape = grown->shape;
    spec.splits[axis] = inner->splits[axis];
    shape.dims[axis] = input->shape.dims[axis];
    tess_array *sum =
        tess_array_zeros(ctx, grown->dtype, shape, tess_sharding_in_scope(ctx, &spec));
    for (int64_t offset = 0; add_overlaps(sum, grown, &g, offset); offset++) continue;
    for (int64_t offset = -1; add_overlaps(sum, grown, &g, offset); offset--) continue;
    grown = sum;
  }
  return tess_node_give(node, 0, grown);
}

static tess_status check_axis(const tess_array *x, const tess_halo_options *options, int axis) {
  const int64_t before = options->before[axis], after = options->after[axis];
  if (before == 0 && after == 0) return TESS_OK;
  if (axis >= x->shape.ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a halo is asked for on axis %d, which shape %s lacks",
                     axis, tess_shape_text(x->shape).text);
  }
  const tess_spec *spec = &x->sharding->spec;
  const int64_t most = TESS_MAX_ELEMENTS / tess_split_parts(spec->mesh, &spec->splits[axis]);
  if (before < 0 || after < 0 || before > most || after > most) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "a halo cannot have the widths %" PRId64 " and %" PRId64 ", on axis %d",
                     before, after, axis);
  }
  if (!options->periodic[axis] || x->shape.dims[axis] > 0) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "axis %d is empty, so it cannot be periodic", axis);
}

tess_array *tess_halo(tess_array *x, const tess_halo_options *options) {
  TESS_OPERATION(x);
  tess_halo_options asked;
  TESS_TRY_HANDLE(TESS_READ_OPTIONS(tess_halo_options, &asked, options));
  if (x->sharding->form != TESS_FORM_GRID) {
    tess_fail(TESS_ERROR_ARGUMENT, "tess_halo needs tiles that form a grid: reshard the array");
    tess_sharding_blame(x->sharding, "is irregular");
    return NULL;
  }
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) TESS_TRY_HANDLE(check_axis(x, &asked, axis));
  tess_array_finish_reduction(x);

  tess_spec spec = x->sharding->spec;
  tess_shape shape = x->shape;
  TESS_AUTO(tess_tile_map) map = tess_tile_map_of(x->sharding, x->shape);
  bool reaches_outside = false;
  for (int axis = 0; axis < shape.ndim; axis++) {
    const growth g = growth_of(ctx, &x->sharding->spec, x->shape, &asked, axis);
    int64_t *cuts = tess_cuts_create(ctx, g.parts);
    int64_t *starts = tess_cuts_create(ctx, g.parts), *stops = tess_cuts_create(ctx, g.parts);
    for (int part = 0; part < g.parts; part++) {
      cuts[part + 1] = grown_start_of(&g, part + 1);
      starts[part] = g.cuts[part] - g.before;
      stops[part] = g.cuts[part + 1] + g.after;
    }
    tess_tile_map_set_windows(map, axis, starts, stops, g.periodic);
    const int own = own_part(x, axis);
    reaches_outside |= !g.periodic && (starts[own] < 0 || stops[own] > x->shape.dims[axis]);
    if (spec.splits[axis].count > 0) spec.splits[axis].cuts = cuts;
    shape.dims[axis] = cuts[g.parts];
  }
  TESS_TRY_HANDLE(tess_shape_check(shape));

  const tess_sharding *sharding = tess_sharding_in_scope(ctx, &spec);
  tess_array *result =
      tess_array_create_together(ctx, x->dtype, shape, tess_sharding_reachable(ctx, sharding));
  if (reaches_outside) tess_array_generate(result, TESS_SEQUENCE_CONSTANT, asked.fill, 0);
  tess_array_move_to_map(x, map, result->buffer, tess_array_strided(result));
  result = tess_array_move(result, sharding);
  tess_node_set_linear(TESS_RECORD(result, halo_gradient, &asked));
  return TESS_YIELD(result);
}
