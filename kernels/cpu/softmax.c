/* Softmax and cross-entropy, a row at a time. */
#include "kernels/cpu/indices.h"
#include "kernels/cpu/sums.h"

/* y = e^(x - shift) * factor. y may be x. */
static void exponentiate(number *y, const number *x, int64_t count, number shift, number factor) {
#pragma omp simd
  for (int64_t i = 0; i < count; i++) y[i] = FORMULA(math_exp_weight)(x[i] - shift) * factor;
}

void TYPED(softmax)(tess_queue *queue, const tess_softmax_rows *call) {
  const int64_t width = call->width;
  if (width == 0) return;
  number *room;
  SHARE_WORKSPACE(queue, {&room, is_half(call->dtype) ? width : 0});
  for (int64_t r = 0; r < call->rows; r++) {
    const span row = {call->dtype, r * width, width};
    const number *x = read_wide(row, call->x, room);
    number *y = wide_place(row, call->y, room);
    exponentiate(y, x, width, TYPED(greatest)(x, width), 1);
    const number inverse = 1 / TYPED(sum)(y, width);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) y[i] *= inverse;
    write_wide(row, call->y, y);
  }
}

void TYPED(softmax_backward)(tess_queue *queue, const tess_softmax_rows *call) {
  const int64_t width = call->width;
  if (width == 0) return;
  const int64_t length = is_half(call->dtype) ? width : 0;
  number *y_room, *dy_room;
  SHARE_WORKSPACE(queue, {&y_room, length}, {&dy_room, length});
  for (int64_t r = 0; r < call->rows; r++) {
    const span row = {call->dtype, r * width, width};
    const number *y = read_wide(row, call->y, y_room);
    const number *dy = read_wide(row, call->dy, dy_room);
    const number mean = TYPED(dot)(y, dy, width);
    number *dx = wide_place(row, call->dx, dy_room);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) dx[i] = y[i] * (dy[i] - mean);
    write_wide(row, call->dx, dx);
  }
}

/* In one pass over memory: the sum so far is rescaled whenever a chunk has a new greatest. */
static number log_sum_exp(const void *logits, span row) {
  _Alignas(CACHE_LINE) number room[CHUNK];
  number greatest = -INFINITY;
  double sum = 0;
  for (int64_t done = 0; done < row.count; done += CHUNK) {
    const span part = {row.dtype, row.start + done, tess_least(CHUNK, row.count - done)};
    const number *x = read_wide(part, logits, room);
    const number before = greatest;
    greatest = FORMULA(maximum)(before, TYPED(greatest)(x, part.count));
    if (!FORMULA(is_finite)(greatest)) continue;
    if (sum > 0 && greatest > before) sum *= exp((double)before - greatest);
    exponentiate(room, x, part.count, greatest, 1);
    sum += TYPED(sum)(room, part.count);
  }
  return FORMULA(is_finite)(greatest) ? (number)(greatest + log(sum)) : greatest;
}

void TYPED(cross_entropy)(tess_queue *queue, const tess_entropy *call) {
  (void)queue;
  number *log_sums = call->log_sums, *picked = call->picked;
  for (int64_t r = 0; r < call->targets.count; r++) {
    log_sums[r] = log_sum_exp(call->logits, (span){call->dtype, r * call->width, call->width});
    const int64_t target = place_of(&call->targets, r, call->width);
    picked[r] = target == OUTSIDE_THE_AXIS ? NAN : 0;
    if (target >= 0)
      copy_wide((span){call->dtype, r * call->width + target, 1}, call->logits, &picked[r]);
  }
}

void TYPED(cross_entropy_backward)(tess_queue *queue, const tess_entropy *call) {
  (void)queue;
  _Alignas(CACHE_LINE) number room[CHUNK];
  for (int64_t r = 0; r < call->targets.count; r++) {
    const int64_t target = place_of(&call->targets, r, call->width);
    const number log_sum = ((const number *)call->log_sums)[r];
    const number factor =
        target == OUTSIDE_THE_AXIS ? NAN : (number)(*(const number *)call->dloss * call->scale);
    for (int64_t done = 0; done < call->width; done += CHUNK) {
      const span part = {call->dtype, r * call->width + done,
                         tess_least(CHUNK, call->width - done)};
      const number *x = read_wide(part, call->logits, room);
      number *dx = wide_place(part, call->dlogits, room);
      exponentiate(dx, x, part.count, log_sum, factor);
      if (target >= done && target < done + part.count) dx[target - done] -= factor;
      write_wide(part, call->dlogits, dx);
    }
  }
}
