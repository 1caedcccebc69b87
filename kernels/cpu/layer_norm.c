/* Layer normalisation, a row at a time, so that its several passes are over the cache. */
#include "kernels/cpu/sums.h"

void TYPED(layer_norm)(tess_queue *queue, const tess_normalize *call) {
  const int64_t width = call->width;
  number *means = call->mean, *inverses = call->inverse_deviation;
  if (width == 0) {
    for (int64_t r = 0; r < call->rows; r++) means[r] = inverses[r] = NAN;
    return;
  }
  number *scale_room, *shift_room, *room, *centred;
  SHARE_WORKSPACE(queue, {&scale_room, width}, {&shift_room, width}, {&room, width},
                  {&centred, width});
  span row = {call->dtype, 0, width};
  const number *scale = read_wide(row, call->scale, scale_room);
  const number *shift = read_wide(row, call->shift, shift_room);
  for (int64_t r = 0; r < call->rows; r++, row.start += width) {
    const number *x = read_wide(row, call->x, room);
    const number mean = TYPED(sum)(x, width) / (number)width;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) centred[i] = x[i] - mean;
    const number variance = TYPED(dot)(centred, centred, width) / (number)width;
    const number inverse = FORMULA(rsqrt)(variance + (number)call->epsilon);
    number *y = wide_place(row, call->y, room);
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
      y[i] = FORMULA(mul_add)(centred[i] * inverse, scale[i], shift[i]);
    write_wide(row, call->y, y);
    means[r] = mean;
    inverses[r] = inverse;
  }
}

typedef struct backward_rows {
  const tess_normalize *call;
  const number *scale;
  number *x_room, *dy_room, *normal, *scaled;
} backward_rows;

/* Writes a row of dx, and adds to `sums`: dscale, then dshift. */
static void backward_row(const backward_rows *work, int64_t r, number *sums) {
  const tess_normalize *call = work->call;
  const int64_t width = call->width;
  const span row = {call->dtype, r * width, width};
  const number mean = ((const number *)call->mean)[r];
  const number inverse = ((const number *)call->inverse_deviation)[r];
  const number *x = read_wide(row, call->x, work->x_room);
  const number *dy = read_wide(row, call->dy, work->dy_room);
  const number *scale = work->scale;
  number *normal = work->normal, *scaled = work->scaled;
#pragma omp simd
  for (int64_t i = 0; i < width; i++) {
    const number unit = (x[i] - mean) * inverse;
    const number g = dy[i];
    normal[i] = unit;
    scaled[i] = g * scale[i];
    sums[i] = FORMULA(mul_add)(g, unit, sums[i]);
    sums[width + i] += g;
  }
  const number drift = TYPED(sum)(scaled, width) / (number)width;
  const number growth = TYPED(dot)(scaled, normal, width) / (number)width;
  number *dx = wide_place(row, call->dx, work->x_room);
#pragma omp simd
  for (int64_t i = 0; i < width; i++)
    dx[i] = FORMULA(mul_add)(-growth, normal[i], scaled[i] - drift) * inverse;
  write_wide(row, call->dx, dx);
}

/* Sums pairwise over the rows. After `sums` comes room for each level of the recursion. */
static void backward_range(const backward_rows *work, int64_t first, int64_t rows, number *sums) {
  enum { LEAF_ROWS = 32 };
  const int64_t length = 2 * work->call->width;
  if (rows <= LEAF_ROWS) {
    memset(sums, 0, length * sizeof *sums);
    for (int64_t r = first; r < first + rows; r++) backward_row(work, r, sums);
    return;
  }
  backward_range(work, first, rows / 2, sums);
  backward_range(work, first + rows / 2, rows - rows / 2, sums + length);
#pragma omp simd
  for (int64_t i = 0; i < length; i++) sums[i] += sums[length + i];
}

void TYPED(layer_norm_backward)(tess_queue *queue, const tess_normalize *call) {
  const int64_t width = call->width;
  if (width == 0) return;
  const int64_t levels = 64 - __builtin_clzll(call->rows | 1);
  backward_rows work = {call};
  number *scale_room, *sums;
  SHARE_WORKSPACE(queue, {&scale_room, width}, {&work.x_room, width}, {&work.dy_room, width},
                  {&work.normal, width}, {&work.scaled, width}, {&sums, 2 * width * levels});
  const span row = {call->dtype, 0, width};
  work.scale = read_wide(row, call->scale, scale_room);
  backward_range(&work, 0, call->rows, sums);
  memcpy(call->dscale, sums, width * sizeof *sums);
  memcpy(call->dshift, sums + width, width * sizeof *sums);
}
