/* Causal attention, for one head and one panel of queries at a time, over blocks of the keys up to
 * the panel's last. Scores are held transposed, [key, query], so that each query has a lane of a
 * vector to itself: the running softmax needs no sums across lanes, and no query can touch another.
 */
#include "kernels/cpu/panel.h"
#include "kernels/cpu/transpose.h"

/* A multiple of PANEL, so that the masked scores are all in a panel's last block. */
enum { KEY_BLOCK = 128 };

enum { QUERIES, KEYS, VALUES };

/* Positions [first, first + count) of the sequence. */
typedef struct positions {
  int64_t first, count;
} positions;

typedef struct head_work {
  const tess_attend *call;
  int64_t batch, head;
  int64_t depth, padded; /* the size of a head, and that in whole panels */
  number scale;
  number *keys, *values, *dkeys, *dvalues; /* [sequence, padded] */
  number *queries, *dy, *rows;             /* [PANEL, padded]; the queries are scaled */
  number *queries_t, *dy_t, *sums_t;       /* [depth, PANEL] */
  number *scores, *dscores;                /* [KEY_BLOCK, PANEL] */
} head_work;

/* This head's elements at one position: in one of qkv's three parts, or in y. */
static span in_qkv(const head_work *work, int part, int64_t position) {
  const tess_attend *call = work->call;
  const int64_t token = work->batch * call->sequence + position;
  return (span){call->dtype, ((token * 3 + part) * call->heads + work->head) * work->depth,
                work->depth};
}

static span in_y(const head_work *work, int64_t position) {
  const tess_attend *call = work->call;
  const int64_t token = work->batch * call->sequence + position;
  return (span){call->dtype, (token * call->heads + work->head) * work->depth, work->depth};
}

static number *log_sums_of(const head_work *work, int64_t position) {
  const tess_attend *call = work->call;
  return (number *)call->log_sums + (work->batch * call->heads + work->head) * call->sequence +
         position;
}

/* A wide copy, multiplied by a factor and padded with zeros. */
static inline void load_row(const head_work *work, number *row, span part, const void *data,
                            number factor) {
  const number *source = read_wide(part, data, row);
#pragma omp simd
  for (int64_t i = 0; i < part.count; i++) row[i] = source[i] * factor;
  for (int64_t i = part.count; i < work->padded; i++) row[i] = 0;
}

/* Adding 0 makes every zero positive: a masked value's sign could show in a zero's. */
static inline void store_row(span part, void *data, number *row, number factor) {
  number *target = wide_place(part, data, row);
#pragma omp simd
  for (int64_t i = 0; i < part.count; i++) target[i] = row[i] * factor + 0;
  write_wide(part, data, target);
}

static void load_keys_and_values(const head_work *work) {
  for (int64_t t = 0; t < work->call->sequence; t++) {
    load_row(work, work->keys + t * work->padded, in_qkv(work, KEYS, t), work->call->qkv, 1);
    load_row(work, work->values + t * work->padded, in_qkv(work, VALUES, t), work->call->qkv, 1);
  }
}

/* Lanes beyond the sequence get zeros. */
static void rows_to_lanes(const head_work *work, number *lanes, const number *rows, int64_t count) {
  if (count < PANEL) memset(lanes, 0, work->depth * PANEL * sizeof *lanes);
  LEVEL(transpose)(lanes, rows, &(plane){sizeof(number), count, work->depth, PANEL, work->padded});
}

static void sums_to_rows(const head_work *work) {
  LEVEL(transpose)
  (work->rows, work->sums_t, &(plane){sizeof(number), work->depth, PANEL, work->padded, PANEL});
}

static void load_queries(const head_work *work, positions queries) {
  for (int64_t i = 0; i < queries.count; i++) {
    load_row(work, work->queries + i * work->padded, in_qkv(work, QUERIES, queries.first + i),
             work->call->qkv, work->scale);
  }
  rows_to_lanes(work, work->queries_t, work->queries, queries.count);
}

/* block[key, query] = by_key[key, :] . lanes[:, query] */
static void dot_with_keys(const head_work *work, number *block, const number *by_key,
                          positions keys, const number *lanes) {
  const number *a = by_key + keys.first * work->padded;
  TYPED(multiply_panels)
  (&(panel_product){keys.count, PANEL, work->depth, a, work->padded, 1, lanes, block, false});
}

/* sums_t[:, query] = the sum, over all keys so far, of by_key[key, :] * block[key, query] */
static void sum_over_keys(const head_work *work, const number *by_key, positions keys,
                          const number *block) {
  const number *a = by_key + keys.first * work->padded;
  TYPED(multiply_panels)
  (&(panel_product){work->depth, PANEL, keys.count, a, 1, work->padded, block, work->sums_t,
                    keys.first > 0});
}

/* by_key[key, :] += the sum over the queries of block[key, query] * rows[query, :] */
static void sum_over_queries(const head_work *work, number *by_key, positions keys,
                             const number *block, const number *rows, int64_t count) {
  number *c = by_key + keys.first * work->padded;
  TYPED(multiply_panels)
  (&(panel_product){keys.count, work->padded, count, block, PANEL, 1, rows, c, true});
}

static void score(const head_work *work, positions keys, positions queries) {
  dot_with_keys(work, work->scores, work->keys, keys, work->queries_t);
  for (int64_t key = queries.first + 1; key < keys.first + keys.count; key++) {
    number *row = work->scores + (key - keys.first) * PANEL;
    const int earlier = (int)(key - queries.first);
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++) row[lane] = lane < earlier ? -INFINITY : row[lane];
  }
}

/* The block of keys from `first` on, which is empty once the queries have seen all theirs. */
static positions keys_from(int64_t first, positions queries) {
  return (positions){first, tess_least(KEY_BLOCK, queries.first + queries.count - first)};
}

/* For each query, the greatest score so far, and the sum of e^(score - greatest). */
typedef struct running_softmax {
  number greatest[PANEL], sum[PANEL];
} running_softmax;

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
  for (number *row = scores; row < scores + keys.count * PANEL; row += PANEL) {
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++) {
      row[lane] = FORMULA(math_exp_normal)(row[lane] - greatest[lane]);
      sum[lane] += row[lane];
    }
  }
#pragma omp simd
  for (int lane = 0; lane < PANEL; lane++) {
    rescale[lane] = FORMULA(math_exp_normal)(state->greatest[lane] - greatest[lane]);
    state->sum[lane] = FORMULA(mul_add)(state->sum[lane], rescale[lane], sum[lane]);
    state->greatest[lane] = greatest[lane];
  }
  for (int64_t i = 0; keys.first > 0 && i < work->depth; i++) {
    number *sums = work->sums_t + i * PANEL;
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++) sums[lane] *= rescale[lane];
  }
}

static void forward_panel(const head_work *work, positions queries) {
  load_queries(work, queries);
  running_softmax state = {0};
  for (int lane = 0; lane < PANEL; lane++) state.greatest[lane] = -INFINITY;
  for (positions keys = keys_from(0, queries); keys.count > 0;
       keys = keys_from(keys.first + KEY_BLOCK, queries)) {
    score(work, keys, queries);
    weigh(work, keys, &state);
    sum_over_keys(work, work->values, keys, work->scores);
  }
  sums_to_rows(work);
  number log_sums[PANEL];
#pragma omp simd
  for (int lane = 0; lane < PANEL; lane++)
    log_sums[lane] = state.greatest[lane] + FORMULA(log)(state.sum[lane]);
  memcpy(log_sums_of(work, queries.first), log_sums, queries.count * sizeof *log_sums);
  for (int64_t i = 0; i < queries.count; i++) {
    store_row(in_y(work, queries.first + i), work->call->y, work->rows + i * work->padded,
              1 / state.sum[i]);
  }
}

/* Loads dy, and gives each query's y . dy: the mean, by its weights, of their gradients. */
static void load_gradients(const head_work *work, positions queries, number *means) {
  for (int64_t i = 0; i < queries.count; i++) {
    const span part = in_y(work, queries.first + i);
    load_row(work, work->dy + i * work->padded, part, work->call->dy, 1);
    load_row(work, work->rows + i * work->padded, part, work->call->y, 1);
  }
  rows_to_lanes(work, work->dy_t, work->dy, queries.count);
  rows_to_lanes(work, work->sums_t, work->rows, queries.count);
  vector *sums = (vector *)means;
  for (int64_t i = 0; i < work->depth * PANEL; i += PANEL) {
    const vector *dy = (const vector *)(work->dy_t + i), *y = (const vector *)(work->sums_t + i);
    for (int half = 0; half < PANEL / LANES; half++) sums[half] += dy[half] * y[half];
  }
}

static void backward_panel(const head_work *work, positions queries) {
  number means[PANEL] = {0}, log_sums[PANEL] = {0};
  load_queries(work, queries);
  load_gradients(work, queries, means);
  memcpy(log_sums, log_sums_of(work, queries.first), queries.count * sizeof *log_sums);
  for (positions keys = keys_from(0, queries); keys.count > 0;
       keys = keys_from(keys.first + KEY_BLOCK, queries)) {
    score(work, keys, queries);
    dot_with_keys(work, work->dscores, work->values, keys, work->dy_t);
    for (int64_t key = 0; key < keys.count; key++) {
      number *weights = work->scores + key * PANEL, *dscores = work->dscores + key * PANEL;
#pragma omp simd
      for (int lane = 0; lane < PANEL; lane++) {
        weights[lane] = FORMULA(math_exp_normal)(weights[lane] - log_sums[lane]);
        dscores[lane] = weights[lane] * (dscores[lane] - means[lane]);
      }
    }
    sum_over_keys(work, work->keys, keys, work->dscores);
    sum_over_queries(work, work->dvalues, keys, work->scores, work->dy, queries.count);
    sum_over_queries(work, work->dkeys, keys, work->dscores, work->queries, queries.count);
  }
  sums_to_rows(work);
  for (int64_t i = 0; i < queries.count; i++) {
    store_row(in_qkv(work, QUERIES, queries.first + i), work->call->dqkv,
              work->rows + i * work->padded, work->scale);
  }
}

static void for_each_panel(const head_work *work, void (*pass)(const head_work *, positions)) {
  load_keys_and_values(work);
  for (int64_t first = 0; first < work->call->sequence; first += PANEL) {
    pass(work, (positions){first, tess_least(PANEL, work->call->sequence - first)});
  }
}

static void forward_head(const head_work *work) { for_each_panel(work, forward_panel); }

static void backward_head(const head_work *work) {
  const tess_attend *call = work->call;
  memset(work->dkeys, 0, call->sequence * work->padded * sizeof(number));
  memset(work->dvalues, 0, call->sequence * work->padded * sizeof(number));
  for_each_panel(work, backward_panel);
  for (int64_t t = 0; t < call->sequence; t++) {
    store_row(in_qkv(work, KEYS, t), call->dqkv, work->dkeys + t * work->padded, 1);
    store_row(in_qkv(work, VALUES, t), call->dqkv, work->dvalues + t * work->padded, 1);
  }
}

static void for_each_head(tess_queue *queue, const tess_attend *call,
                          void (*pass)(const head_work *)) {
  if (call->batch * call->sequence * call->heads * call->head == 0) return;
  head_work work = {.call = call,
                    .depth = call->head,
                    .padded = tess_round_up(call->head, PANEL),
                    .scale = (number)(1 / sqrt((double)call->head))};
  const int64_t all = call->sequence * work.padded;
  const int64_t panel = PANEL * work.padded;
  const int64_t block = (int64_t)KEY_BLOCK * PANEL;
  SHARE_WORKSPACE(queue, {&work.keys, all}, {&work.values, all}, {&work.dkeys, all},
                  {&work.dvalues, all}, {&work.queries, panel}, {&work.dy, panel},
                  {&work.rows, panel}, {&work.queries_t, panel}, {&work.dy_t, panel},
                  {&work.sums_t, panel}, {&work.scores, block}, {&work.dscores, block});
  for (work.batch = 0; work.batch < call->batch; work.batch++) {
    for (work.head = 0; work.head < call->heads; work.head++) pass(&work);
  }
}

void TYPED(attention)(tess_queue *queue, const tess_attend *call) {
  for_each_head(queue, call, forward_head);
}

void TYPED(attention_backward)(tess_queue *queue, const tess_attend *call) {
  for_each_head(queue, call, backward_head);
}
