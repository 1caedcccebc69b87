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
  number *queries, *dy, *rows, *spare;     /* [PANEL, padded]; the queries are scaled */
  number *queries_t, *dy_t, *sums_t;       /* [depth, PANEL] */
  number *scores, *dscores;                /* [KEY_BLOCK, PANEL] */
} head_work;

/* This head's rows at some positions, as they are stored: `step` bytes apart. */
typedef struct strip {
  char *data;
  int64_t count, step;
} strip;

/* `data` is [batch, sequence, parts, heads, head]. */
static strip strip_of(const head_work *work, const void *data, int parts, int part, positions at) {
  const tess_attend *call = work->call;
  const int64_t bytes = work->depth * stored_size(call->dtype);
  const int64_t token = work->batch * call->sequence + at.first;
  return (strip){(char *)data + ((token * parts + part) * call->heads + work->head) * bytes,
                 at.count, parts * call->heads * bytes};
}

static strip in_qkv(const head_work *work, const void *data, int part, positions at) {
  return strip_of(work, data, 3, part, at);
}

static strip in_y(const head_work *work, const void *data, positions at) {
  return strip_of(work, data, 1, 0, at);
}

static number *log_sums_of(const head_work *work, int64_t position) {
  const tess_attend *call = work->call;
  return (number *)call->log_sums + (work->batch * call->heads + work->head) * call->sequence +
         position;
}

/* Adding 0 makes every zero positive, or else a masked value's sign could show in a zero's. */
TESS_INLINE void scale_row(number *target, const number *source, int64_t count, number factor) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    *(vector *)(target + i) = *(const vector *)(source + i) * factor + 0;
  for (; i < count; i++) target[i] = source[i] * factor + 0;
}

/* Leaves the padding of the wide rows alone. */
static void load_rows(const head_work *work, number *wide, strip rows, number factor) {
  const span row = {work->call->dtype, 0, work->depth};
  const int64_t padded = work->padded;
  for (int64_t r = 0; r < rows.count; r++, wide += padded) {
    scale_row(wide, read_wide(row, rows.data + r * rows.step, wide), row.count, factor);
  }
}

static void store_rows(const head_work *work, strip rows, number *wide, number factor) {
  const span row = {work->call->dtype, 0, work->depth};
  const int64_t padded = work->padded;
  for (int64_t r = 0; r < rows.count; r++, wide += padded) {
    number *target = wide_place(row, rows.data + r * rows.step, wide);
    scale_row(target, wide, row.count, factor);
    write_wide(row, rows.data + r * rows.step, target);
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

static positions panel_from(const head_work *work, int64_t first) {
  return (positions){first, tess_least(PANEL, work->call->sequence - first)};
}

/* The queries, and the keys and values that they are the first to see. */
static void load_panel(const head_work *work, positions at) {
  const void *qkv = work->call->qkv;
  load_rows(work, work->queries, in_qkv(work, qkv, QUERIES, at), work->scale);
  load_rows(work, work->keys + at.first * work->padded, in_qkv(work, qkv, KEYS, at), 1);
  load_rows(work, work->values + at.first * work->padded, in_qkv(work, qkv, VALUES, at), 1);
  rows_to_lanes(work, work->queries_t, work->queries, at.count);
}

/* Of a b and a c without gaps. */
static void multiply(panel_product p, bool adds) {
  p.b_step = p.c_step = p.addend_step = p.columns;
  p.b_panel_step = WIDE_PANEL;
  p.addend = adds ? p.c : NULL;
  TYPED(multiply_panels)(&p);
}

/* block[key, query] = by_key[key, :] . lanes[:, query] */
static void dot_with_keys(const head_work *work, number *block, const number *by_key,
                          positions keys, const number *lanes) {
  const number *a = by_key + keys.first * work->padded;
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

/* Adds what is not finite in the rows of the panel's own positions to the queries that see it. */
static void add_non_finite(const head_work *work, const number *rows, int64_t count,
                           const number *block) {
  for (int64_t key = 0; key < count; key++) {
    for (int64_t i = 0; i < work->depth; i++) {
      const number value = rows[key * work->padded + i];
      if (FORMULA(is_finite)(value)) continue;
      for (int64_t lane = key; lane < PANEL; lane++) {
        work->sums_t[i * PANEL + lane] += value * block[key * PANEL + lane];
      }
    }
  }
}

/* sums_t[:, query] = the sum, over all keys so far, of by_key[key, :] * block[key, query]
 * A masked zero in the block would make NaN of an infinity, so those stay out of the product. */
static void sum_over_keys(const head_work *work, number *by_key, positions keys, positions queries,
                          const number *block) {
  const number *a = by_key + keys.first * work->padded;
  const panel_product product = {work->depth, PANEL,        keys.count, a,
                                 1,           work->padded, block,      .c = work->sums_t};
  number *own = by_key + queries.first * work->padded;
  if (keys.first + keys.count <= queries.first || are_finite(work, own, queries.count)) {
    multiply(product, keys.first > 0);
    return;
  }
  const size_t bytes = queries.count * work->padded * sizeof *own;
  memcpy(work->spare, own, bytes);
  zero_non_finite(work, own, queries.count);
  multiply(product, keys.first > 0);
  memcpy(own, work->spare, bytes);
  add_non_finite(work, own, queries.count, block + (queries.first - keys.first) * PANEL);
}

/* by_key[key, :] += the sum over the queries of block[key, query] * rows[query, :] */
static void sum_over_queries(const head_work *work, number *by_key, positions keys,
                             const number *block, const number *rows, int64_t count) {
  number *c = by_key + keys.first * work->padded;
  multiply((panel_product){keys.count, work->padded, count, block, PANEL, 1, rows, .c = c}, true);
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
  if (keys.first > 0) scale_sums(work, rescale);
}

static void forward_panel(const head_work *work, positions queries) {
  load_panel(work, queries);
  running_softmax state = {0};
  for (int lane = 0; lane < PANEL; lane++) state.greatest[lane] = -INFINITY;
  for (positions keys = keys_from(0, queries); keys.count > 0;
       keys = keys_from(keys.first + KEY_BLOCK, queries)) {
    score(work, keys, queries);
    weigh(work, keys, &state);
    sum_over_keys(work, work->values, keys, queries, work->scores);
  }
  number log_sums[PANEL], inverses[PANEL];
#pragma omp simd
  for (int lane = 0; lane < PANEL; lane++) {
    log_sums[lane] = state.greatest[lane] + FORMULA(log)(state.sum[lane]);
    inverses[lane] = 1 / state.sum[lane];
  }
  memcpy(log_sums_of(work, queries.first), log_sums, queries.count * sizeof *log_sums);
  scale_sums(work, inverses);
  sums_to_rows(work);
  store_rows(work, in_y(work, work->call->y, queries), work->rows, 1);
}

/* Loads dy, and gives each query's y . dy: the mean, by its weights, of their gradients. */
static void load_gradients(const head_work *work, positions queries, number *means) {
  const tess_attend *call = work->call;
  load_rows(work, work->dy, in_y(work, call->dy, queries), 1);
  load_rows(work, work->rows, in_y(work, call->y, queries), 1);
  rows_to_lanes(work, work->dy_t, work->dy, queries.count);
  rows_to_lanes(work, work->sums_t, work->rows, queries.count);
  vector *sums = (vector *)means;
  for (int64_t i = 0; i < work->depth * PANEL; i += PANEL) {
    const vector *dy = (const vector *)(work->dy_t + i), *y = (const vector *)(work->sums_t + i);
    for (int half = 0; half < PANEL / LANES; half++) sums[half] += dy[half] * y[half];
  }
}

/* For each query, how many of the panel's own positions pass a gradient through it: those up to
 * itself or, if its dy is all zeros, -infinity, for none of them and none before them. */
static void find_reaches(const head_work *work, number *reaches) {
  for (int lane = 0; lane < PANEL; lane++) reaches[lane] = -INFINITY;
  for (const number *dy = work->dy_t; dy < work->dy_t + work->depth * PANEL; dy += PANEL) {
#pragma omp simd
    for (int lane = 0; lane < PANEL; lane++)
      reaches[lane] = dy[lane] != 0 ? (number)(lane + 1) : reaches[lane];
  }
}

static void backward_panel(const head_work *work, positions queries) {
  number means[PANEL] = {0}, log_sums[PANEL] = {0}, reaches[PANEL];
  load_panel(work, queries);
  load_gradients(work, queries, means);
  find_reaches(work, reaches);
  /* A query that is not finite shows in its scores, which come from queries_t. */
  zero_non_finite(work, work->queries, queries.count);
  memcpy(log_sums, log_sums_of(work, queries.first), queries.count * sizeof *log_sums);
  for (positions keys = keys_from(0, queries); keys.count > 0;
       keys = keys_from(keys.first + KEY_BLOCK, queries)) {
    score(work, keys, queries);
    exponentiate(work->scores, keys.count, log_sums);
    dot_with_keys(work, work->dscores, work->values, keys, work->dy_t);
    for (int64_t key = 0; key < keys.count; key++) {
      number *weights = work->scores + key * PANEL, *dscores = work->dscores + key * PANEL;
      const number place = (number)(keys.first + key - queries.first);
#pragma omp simd
      for (int lane = 0; lane < PANEL; lane++) {
        const number weight = weights[lane], dscore = weight * (dscores[lane] - means[lane]);
        weights[lane] = place < reaches[lane] ? weight : 0;
        dscores[lane] = place < reaches[lane] ? dscore : 0;
      }
    }
    sum_over_keys(work, work->keys, keys, queries, work->dscores);
    sum_over_queries(work, work->dvalues, keys, work->scores, work->dy, queries.count);
    sum_over_queries(work, work->dkeys, keys, work->dscores, work->queries, queries.count);
  }
  sums_to_rows(work);
  for (int lane = 0; lane < queries.count; lane++) {
    if (reaches[lane] < 0)
      memset(work->rows + lane * work->padded, 0, work->depth * sizeof(number));
  }
  store_rows(work, in_qkv(work, work->call->dqkv, QUERIES, queries), work->rows, work->scale);
}

static void forward_head(const head_work *work) {
  for (int64_t first = 0; first < work->call->sequence; first += PANEL)
    forward_panel(work, panel_from(work, first));
}

static void backward_head(const head_work *work) {
  const tess_attend *call = work->call;
  const positions all = {0, call->sequence};
  memset(work->dkeys, 0, all.count * work->padded * sizeof(number));
  memset(work->dvalues, 0, all.count * work->padded * sizeof(number));
  for (int64_t first = 0; first < all.count; first += PANEL)
    backward_panel(work, panel_from(work, first));
  store_rows(work, in_qkv(work, call->dqkv, KEYS, all), work->dkeys, 1);
  store_rows(work, in_qkv(work, call->dqkv, VALUES, all), work->dvalues, 1);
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
                  {&work.rows, panel}, {&work.spare, panel}, {&work.queries_t, panel},
                  {&work.dy_t, panel}, {&work.sums_t, panel}, {&work.scores, block},
                  {&work.dscores, block});
  /* Only these two have their padding read, into columns that are dropped. */
  memset(work.queries, 0, panel * sizeof(number));
  memset(work.dy, 0, panel * sizeof(number));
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
