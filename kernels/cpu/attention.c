/* Attention, for one head and one panel of queries at a time, over the blocks of keys that the
 * panel sees. Scores are held transposed, [key, query], so that each query has a lane of a vector
 * to itself: the running softmax needs no sums across lanes, and no query can touch another. */
#include "kernels/cpu/attention.h"

#include <float.h>

#include "kernels/cpu/panel.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/transpose.h"

/* Some queries, and the range of their segment ids. */
typedef struct query_panel {
  positions at;
  int32_t segments[PANEL], least, greatest;
} query_panel;

/* One thread's work, and the head that it has come to. */
typedef struct head_work {
  const tess_attend *call;
  bool is_backward;
  int64_t key_heads;
  int64_t batch, head, key_head;
  int64_t depth, padded;  /* the size of a head, and that in whole panels */
  positions band;         /* the keys that any query may see */
  bool summed_are_finite; /* the rows that this pass gives sum_over_keys */
  query_panel panel;
  number *room;
  number *keys, *values, *dkeys, *dvalues; /* [band.count, padded] */
  number *queries, *dy, *rows;             /* [PANEL, padded]; the queries are scaled */
  number *queries_t, *dy_t, *sums_t;       /* [depth, PANEL] */
  number *scores, *dscores;                /* [KEY_BLOCK, PANEL] */
  number *spare;                           /* [KEY_BLOCK, padded] */
} head_work;

static int64_t lay_out(head_work *work, number *room) {
  const int64_t all = work->band.count * work->padded, gradients = work->is_backward ? all : 0;
  const int64_t panel = PANEL * work->padded, block = (int64_t)KEY_BLOCK * PANEL;
  return LAY_OUT(room, {&work->keys, all}, {&work->values, all}, {&work->dkeys, gradients},
                 {&work->dvalues, gradients}, {&work->queries, panel}, {&work->dy, panel},
                 {&work->rows, panel}, {&work->queries_t, panel}, {&work->dy_t, panel},
                 {&work->sums_t, panel}, {&work->scores, block}, {&work->dscores, block},
                 {&work->spare, KEY_BLOCK * work->padded});
}

static wide_rows wide(const head_work *work, number *data) {
  return (wide_rows){data, work->depth, work->padded};
}

/* The panel's rows of an array that has one for each query. */
static strip of_panel(const head_work *work, tess_heads x) {
  return strip_of(work->call->dtype, x, work->batch, work->head, work->panel.at);
}

/* A block's rows of one of the arrays that have one for each key in the band. */
static number *of_block(const head_work *work, number *by_key, positions keys) {
  return by_key + (keys.first - work->band.first) * work->padded;
}

/* Lanes beyond the panel's queries get zeros. */
static void rows_to_lanes(const head_work *work, number *lanes, const number *rows) {
  const int64_t count = work->panel.at.count;
  if (count < PANEL) memset(lanes, 0, work->depth * PANEL * sizeof *lanes);
  LEVEL(transpose)(lanes, rows, &(plane){sizeof(number), count, work->depth, PANEL, work->padded});
}

static void sums_to_rows(const head_work *work) {
  LEVEL(transpose)
  (work->rows, work->sums_t, &(plane){sizeof(number), work->depth, PANEL, work->padded, PANEL});
}

static void load_panel(head_work *work, int64_t first) {
  const tess_attend *call = work->call;
  query_panel *panel = &work->panel;
  panel->at = (positions){first, tess_least(PANEL, call->queries - first)};
  load_rows(wide(work, work->queries), of_panel(work, call->q), (number)call->scale);
  rows_to_lanes(work, work->queries_t, work->queries);
  if (!call->key_segments) return;
  const int32_t *ids = call->query_segments + work->batch * call->queries + first;
  panel->least = panel->greatest = ids[0];
  for (int lane = 0; lane < PANEL; lane++) {
    const int32_t id = panel->segments[lane] = ids[lane < panel->at.count ? lane : 0];
    if (id < panel->least) panel->least = id;
    if (id > panel->greatest) panel->greatest = id;
  }
}

static const int32_t *key_segments_of(const head_work *work) {
  return work->call->key_segments + work->batch * work->call->keys;
}

/* From the first to the last of those keys whose segment id is in [least, greatest]. */
static positions trimmed(const head_work *work, positions keys, int32_t least, int32_t greatest) {
  if (!work->call->key_segments) return keys;
  const int32_t *ids = key_segments_of(work);
  int64_t first = keys.first, end = first + keys.count;
  int any = 0;
#pragma omp simd reduction(| : any)
  for (int64_t key = first; key < end; key++) any |= (ids[key] >= least) & (ids[key] <= greatest);
  if (!any) return (positions){end, 0};
  while (ids[first] < least || ids[first] > greatest) first++;
  while (ids[end - 1] < least || ids[end - 1] > greatest) end--;
  return (positions){first, end - first};
}

/* The panel's next keys, or none once it has seen all. Blocks never cross a multiple of KEY_BLOCK,
 * so a query's sums are grouped alike in any panel. */
static positions block_after(const head_work *work, positions before) {
  const positions band = keys_in_band(work->call, work->panel.at);
  const int64_t end = band.first + band.count;
  int64_t first = tess_most(tess_round_up(before.first + before.count, KEY_BLOCK), band.first);
  while (first < end) {
    const int64_t stop = tess_least(tess_round_up(first + 1, KEY_BLOCK), end);
    const positions block =
        trimmed(work, (positions){first, stop - first}, work->panel.least, work->panel.greatest);
    if (block.count > 0) return block;
    first = stop;
  }
  return (positions){end, 0};
}

#define FOR_BLOCKS(keys, work)                                             \
  for (positions keys = block_after(work, (positions){0}); keys.count > 0; \
       keys = block_after(work, keys))

/* Puts `value` in block[key, query] wherever the query does not see the key. */
static void hide(const head_work *work, number *block, positions keys, number value) {
  const tess_attend *call = work->call;
  const query_panel *panel = &work->panel;
  const int32_t *ids = call->key_segments ? key_segments_of(work) : NULL;
  for (int64_t key = keys.first; key < keys.first + keys.count; key++, block += PANEL) {
    const int64_t diagonal = key - panel->at.first;
    if (diagonal > call->last_diagonal || diagonal - (PANEL - 1) < call->first_diagonal) {
      const int first = (int)tess_clamp(diagonal - call->last_diagonal, 0, PANEL);
      const int last = (int)tess_clamp(diagonal - call->first_diagonal, -1, PANEL);
#pragma omp simd
      for (int lane = 0; lane < PANEL; lane++)
        block[lane] = ((lane < first) | (lane > last)) ? value : block[lane];
    }
    if (!ids || (ids[key] == panel->least && ids[key] == panel->greatest)) continue;
    const int32_t id = ids[key];
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++)
      block[lane] = panel->segments[lane] != id ? value : block[lane];
  }
}

static bool sees_any(const head_work *work, int64_t lane) {
  const positions band = keys_in_band(work->call, (positions){work->panel.at.first + lane, 1});
  const int32_t id = work->panel.segments[lane];
  return trimmed(work, band, id, id).count > 0;
}

/* Of a b and a c without gaps. */
static void multiply(panel_product p, bool adds) {
  p.b_step = p.c_step = p.addend_step = p.columns;
  p.b_panel_step = WIDE_PANEL;
  p.addend = adds ? p.c : NULL;
  TYPED(multiply_panels)(&p);
}

/* block[key, query] = by_key[key, :] . lanes[:, query] */
static void dot_with_keys(const head_work *work, number *block, number *by_key, positions keys,
                          const number *lanes) {
  const number *a = of_block(work, by_key, keys);
  multiply((panel_product){keys.count, PANEL, work->depth, a, work->padded, 1, lanes, .c = block},
           false);
}

static bool are_finite(const head_work *work, const number *rows, int64_t count) {
  int others = 0;
  for (const number *row = rows; row < rows + count * work->padded; row += work->padded) {
#pragma omp simd reduction(| : others)
    for (int64_t i = 0; i < work->depth; i++) others |= !FORMULA(is_finite)(row[i]);
  }
  return !others;
}

static void zero_non_finite(const head_work *work, number *rows, int64_t count) {
  for (number *row = rows; row < rows + count * work->padded; row += work->padded) {
#pragma omp simd
    for (int64_t i = 0; i < work->depth; i++) row[i] = FORMULA(is_finite)(row[i]) ? row[i] : 0;
  }
}

/* Adds what is not finite in a block's rows to the queries that see it. */
static void add_non_finite(const head_work *work, const number *rows, positions keys,
                           const number *block) {
  for (int64_t key = 0; key < keys.count; key++, rows += work->padded, block += PANEL) {
    number seen[PANEL];
    for (int lane = 0; lane < PANEL; lane++) seen[lane] = 1;
    hide(work, seen, (positions){keys.first + key, 1}, 0);
    for (int64_t i = 0; i < work->depth; i++) {
      if (FORMULA(is_finite)(rows[i])) continue;
      number *sums = work->sums_t + i * PANEL;
#pragma omp simd
      for (int lane = 0; lane < PANEL; lane++)
        sums[lane] += seen[lane] != 0 ? rows[i] * block[lane] : 0;
    }
  }
}

/* sums_t[:, query] += the sum over the keys of by_key[key, :] * block[key, query]
 * A masked zero in the block would make NaN of an infinity, so those stay out of the product. */
static void sum_over_keys(const head_work *work, number *by_key, positions keys,
                          const number *block) {
  const number *rows = of_block(work, by_key, keys);
  panel_product product = {work->depth, PANEL,        keys.count, rows,
                           1,           work->padded, block,      .c = work->sums_t};
  if (work->summed_are_finite) {
    multiply(product, true);
    return;
  }
  product.a = memcpy(work->spare, rows, keys.count * work->padded * sizeof *rows);
  zero_non_finite(work, work->spare, keys.count);
  multiply(product, true);
  add_non_finite(work, rows, keys, block);
}

/* by_key[key, :] += the sum over the queries of block[key, query] * rows[query, :] */
static void sum_over_queries(const head_work *work, number *by_key, positions keys,
                             const number *block, const number *rows) {
  multiply((panel_product){keys.count, work->padded, work->panel.at.count, block, PANEL, 1, rows,
                           .c = of_block(work, by_key, keys)},
           true);
}

/* scores[key, query] = e^(scores[key, query] - shifts[query]) */
static void exponentiate(number *scores, int64_t keys, const number *restrict shifts) {
  for (number *row = scores; row < scores + keys * PANEL; row += PANEL) {
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++)
      row[lane] = FORMULA(math_exp_weight)(row[lane] - shifts[lane]);
  }
}

static void scale_sums(const head_work *work, const number *restrict factors) {
  for (int64_t i = 0; i < work->depth; i++) {
    number *sums = work->sums_t + i * PANEL;
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++) sums[lane] *= factors[lane];
  }
}

/* For each query, the greatest score so far, and the sum of e^(score - greatest). The greatest
 * starts finite, so that a block that is all masked gives weights of 0 and not NaN. */
typedef struct running_softmax {
  number greatest[PANEL], sum[PANEL];
} running_softmax;
#define LEAST_FINITE _Generic((number)0, float : -FLT_MAX, double : -DBL_MAX)

/* Turns a block's scores into weights, and rescales what the earlier blocks gave to match. */
static void weigh(const head_work *work, positions keys, running_softmax *state) {
  number *scores = work->scores;
  number greatest[PANEL], rescale[PANEL], sum[PANEL] = {0};
  memcpy(greatest, state->greatest, sizeof greatest);
  for (const number *row = scores; row < scores + keys.count * PANEL; row += PANEL) {
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++)
      greatest[lane] = greatest[lane] > row[lane] ? greatest[lane] : row[lane];
  }
  exponentiate(scores, keys.count, greatest);
  for (const number *row = scores; row < scores + keys.count * PANEL; row += PANEL) {
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++) sum[lane] += row[lane];
  }
#pragma omp simd
  for (int lane = 0; lane < PANEL; lane++) {
    rescale[lane] = FORMULA(math_exp_weight)(state->greatest[lane] - greatest[lane]);
    state->sum[lane] = FORMULA(mul_add)(state->sum[lane], rescale[lane], sum[lane]);
    state->greatest[lane] = greatest[lane];
  }
  scale_sums(work, rescale);
}

static void forward_panel(const head_work *work) {
  const tess_attend *call = work->call;
  const positions queries = work->panel.at;
  running_softmax state = {0};
  for (int lane = 0; lane < PANEL; lane++) state.greatest[lane] = LEAST_FINITE;
  memset(work->sums_t, 0, work->depth * PANEL * sizeof(number));
  FOR_BLOCKS(keys, work) {
    dot_with_keys(work, work->scores, work->keys, keys, work->queries_t);
    hide(work, work->scores, keys, -INFINITY);
    weigh(work, keys, &state);
    sum_over_keys(work, work->values, keys, work->scores);
  }
  number log_sums[PANEL], inverses[PANEL];
#pragma omp simd
  for (int lane = 0; lane < PANEL; lane++) {
    log_sums[lane] = state.greatest[lane] + FORMULA(log)(state.sum[lane]);
    inverses[lane] = 1 / state.sum[lane];
  }
  /* A sum is also 0 if every score that the query sees is -inf, and that gives NaN. */
  for (int lane = 0; lane < queries.count; lane++) {
    if (state.sum[lane] == 0 && !sees_any(work, lane)) inverses[lane] = 0;
  }
  memcpy(log_sums_of(call, work->batch, work->head) + queries.first, log_sums,
         queries.count * sizeof *log_sums);
  scale_sums(work, inverses);
  sums_to_rows(work);
  store_rows(of_panel(work, heads_of_output(call, call->y)), wide(work, work->rows), 1);
}

/* Loads dy, and gives each query's y . dy: the mean, by its weights, of their gradients. */
static void load_gradients(const head_work *work, number *means) {
  const tess_attend *call = work->call;
  load_rows(wide(work, work->dy), of_panel(work, heads_of_output(call, call->dy)), 1);
  load_rows(wide(work, work->rows), of_panel(work, heads_of_output(call, call->y)), 1);
  rows_to_lanes(work, work->dy_t, work->dy);
  rows_to_lanes(work, work->sums_t, work->rows);
  vector *sums = (vector *)means;
  for (int64_t i = 0; i < work->depth * PANEL; i += PANEL) {
    const vector *dy = (const vector *)(work->dy_t + i), *y = (const vector *)(work->sums_t + i);
    for (int half = 0; half < PANEL / LANES; half++) sums[half] += dy[half] * y[half];
  }
}

/* Marks with 1 the queries whose dy is not all zeros. */
static void find_used(const head_work *work, number *used) {
  for (const number *dy = work->dy_t; dy < work->dy_t + work->depth * PANEL; dy += PANEL) {
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++) used[lane] = dy[lane] != 0 ? 1 : used[lane];
  }
}

static void backward_panel(const head_work *work) {
  const tess_attend *call = work->call;
  const positions queries = work->panel.at;
  number means[PANEL] = {0}, log_sums[PANEL] = {0}, used[PANEL] = {0};
  load_gradients(work, means);
  find_used(work, used);
  /* A query that is not finite shows in its scores, which come from queries_t. */
  zero_non_finite(work, work->queries, queries.count);
  memcpy(log_sums, log_sums_of(call, work->batch, work->head) + queries.first,
         queries.count * sizeof *log_sums);
  memset(work->sums_t, 0, work->depth * PANEL * sizeof(number));
  FOR_BLOCKS(keys, work) {
    dot_with_keys(work, work->scores, work->keys, keys, work->queries_t);
    dot_with_keys(work, work->dscores, work->values, keys, work->dy_t);
    for (int64_t key = 0; key < keys.count; key++) {
      number *weights = work->scores + key * PANEL, *dscores = work->dscores + key * PANEL;
#pragma omp simd
      for (int lane = 0; lane < PANEL; lane++) {
        const number weight = FORMULA(math_exp_weight)(weights[lane] - log_sums[lane]);
        const number dscore = weight * (dscores[lane] - means[lane]);
        weights[lane] = used[lane] != 0 ? weight : 0;
        dscores[lane] = used[lane] != 0 ? dscore : 0;
      }
    }
    hide(work, work->scores, keys, 0);
    hide(work, work->dscores, keys, 0);
    sum_over_keys(work, work->keys, keys, work->dscores);
    sum_over_queries(work, work->dvalues, keys, work->scores, work->dy);
    sum_over_queries(work, work->dkeys, keys, work->dscores, work->queries);
  }
  sums_to_rows(work);
  for (int lane = 0; lane < queries.count; lane++) {
    if (used[lane] == 0) memset(work->rows + lane * work->padded, 0, work->depth * sizeof(number));
  }
  store_rows(of_panel(work, call->dq), wide(work, work->rows), (number)call->scale);
}

static void load_key_head(head_work *work) {
  const tess_attend *call = work->call;
  const positions band = work->band;
  load_rows(wide(work, work->keys),
            strip_of(call->dtype, call->k, work->batch, work->key_head, band), 1);
  load_rows(wide(work, work->values),
            strip_of(call->dtype, call->v, work->batch, work->key_head, band), 1);
  work->summed_are_finite =
      are_finite(work, work->is_backward ? work->keys : work->values, band.count);
}

/* Keys outside the band get zeros. */
static void store_key_gradient(const head_work *work, tess_heads target, number *sums) {
  const tess_attend *call = work->call;
  const tess_dtype dtype = call->wide_key_gradients ? WIDE : call->dtype;
  const positions band = work->band;
  store_rows(strip_of(dtype, target, work->batch, work->key_head, band), wide(work, sums), 1);
  const strip all =
      strip_of(dtype, target, work->batch, work->key_head, (positions){0, call->keys});
  for (int64_t key = 0; key < call->keys; key++) {
    if (key >= band.first && key < band.first + band.count) continue;
    memset(all.data + key * all.step, 0, work->depth * stored_size(dtype));
  }
}

static void run_head(head_work *work, void (*pass)(const head_work *)) {
  for (int64_t first = 0; first < work->call->queries; first += PANEL) {
    load_panel(work, first);
    pass(work);
  }
}

static head_work work_of(const void *shared, tess_task task) {
  head_work work = *(const head_work *)shared;
  lay_out(&work, work.room + task.thread * lay_out(&work, NULL));
  return work;
}

/* A task has some heads. */
static void forward_task(const void *shared, tess_task task) {
  head_work work = work_of(shared, task);
  const tess_attend *call = work.call;
  for (int64_t item = task.first; item < task.end; item++) {
    work.batch = item / call->heads;
    work.head = item % call->heads;
    work.key_head = (call->group_offset + work.head) / call->group;
    load_key_head(&work);
    run_head(&work, forward_panel);
  }
}

/* A task has some key heads, and sums the gradients of each over its heads, in order. */
static void backward_task(const void *shared, tess_task task) {
  head_work work = work_of(shared, task);
  const tess_attend *call = work.call;
  /* Only these two have their padding read, into columns that are dropped. */
  memset(work.queries, 0, PANEL * work.padded * sizeof(number));
  memset(work.dy, 0, PANEL * work.padded * sizeof(number));
  for (int64_t item = task.first; item < task.end; item++) {
    work.batch = item / work.key_heads;
    work.key_head = item % work.key_heads;
    load_key_head(&work);
    memset(work.dkeys, 0, work.band.count * work.padded * sizeof(number));
    memset(work.dvalues, 0, work.band.count * work.padded * sizeof(number));
    const positions heads = heads_of_key_head(call, work.key_head);
    for (work.head = heads.first; work.head < heads.first + heads.count; work.head++)
      run_head(&work, backward_panel);
    store_key_gradient(&work, call->dk, work.dkeys);
    store_key_gradient(&work, call->dv, work.dvalues);
  }
}

static void run_tasks(tess_queue *queue, const tess_attend *call, bool is_backward) {
  head_work work = {.call = call,
                    .is_backward = is_backward,
                    .key_heads = tess_attend_key_heads(call),
                    .depth = call->head,
                    .padded = tess_round_up(call->head, PANEL),
                    .band = keys_in_band(call, (positions){0, call->queries})};
  const int64_t heads = is_backward ? work.key_heads : call->heads;
  const tess_loop loop =
      tess_loop_of(call->batch * heads, tess_grain(call->queries * work.band.count));
  SHARE_WORKSPACE(queue, {&work.room, loop.threads * lay_out(&work, NULL)});
  tess_parallel_for(loop, is_backward ? backward_task : forward_task, &work);
}

void TYPED(attention)(tess_queue *queue, const tess_attend *call) {
  if (call->batch * call->queries * call->heads * call->head == 0) return;
  if (tess_attend_decodes(call)) {
    TYPED(decode_attention)(queue, call);
  } else {
    run_tasks(queue, call, false);
  }
}

void TYPED(attention_backward)(tess_queue *queue, const tess_attend *call) {
  if (call->batch * call->heads * call->head > 0) run_tasks(queue, call, true);
}
