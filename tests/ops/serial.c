/* Whole arrays on one rank, and the trials that own them. */
#include "ops/serial.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct block {
  struct block *next;
  max_align_t contents[];
} block;

uint64_t trial_seed;
static block *blocks;
static tess_scope trial_scope;
static char told[4096];

void begin_trial(const char *name, int number) {
  trial_seed = (uint64_t)number << 8 | (uint64_t)ranks;
  for (const char *letter = name; *letter; letter++) trial_seed = draw_bits(&trial_seed) + *letter;
  snprintf(told, sizeof told, "%s, trial %d, on rank %d of %d:", name, number, rank, ranks);
  trial_scope = tess_scope_open(ctx);
}

void end_trial(void) {
  tess_scope_close(trial_scope);
  while (blocks) {
    block *gone = blocks;
    blocks = gone->next;
    free(gone);
  }
  told[0] = '\0';
}

void *trial_memory(size_t bytes) {
  block *made = calloc(1, sizeof *made + bytes);
  if (!made) abort();
  made->next = blocks;
  blocks = made;
  return made->contents;
}

void tell(const char *format, ...) {
  const size_t length = strlen(told);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(told + length, sizeof told - length, format, arguments);
  va_end(arguments);
}

const char *story(void) { return told; }

int trial_count(int usual) {
  const char *factor = getenv("TESSERA_TRIALS");
  return factor ? (int)ceil(usual * strtod(factor, NULL)) : usual;
}

int below(int64_t bound) { return (int)draw_below(&trial_seed, bound); }

bool one_in(int odds) { return below(odds) == 0; }

int64_t draw_extent(void) { return one_in(25) ? 0 : ONE_OF(int64_t, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7); }

tess_shape draw_small_shape(int least_ndim, int most_ndim) {
  tess_shape shape = {.ndim = least_ndim + below(most_ndim - least_ndim + 1)};
  for (int64_t axis = 0, count = 1; axis < shape.ndim; axis++) {
    const int64_t extent = shape.ndim == 1 && one_in(3) ? 8 + below(30) : draw_extent();
    shape.dims[axis] = count * extent <= 120 ? extent : 1;
    count *= shape.dims[axis];
  }
  return shape;
}

tess_axes draw_order(int ndim) {
  tess_axes order = {.count = ndim};
  for (int i = 0; i < ndim; i++) {
    const int other = below(i + 1);
    order.axes[i] = order.axes[other];
    order.axes[other] = i;
  }
  return order;
}

serial serial_zeros(tess_dtype dtype, tess_shape shape) {
  const int64_t count = tess_shape_count(shape);
  return (serial){dtype, shape, count, trial_memory((size_t)count * sizeof(exact))};
}

serial serial_iota(tess_dtype dtype, tess_shape shape) {
  serial x = serial_zeros(dtype, shape);
  for (int64_t i = 0; i < x.count; i++) x.values[i] = i;
  return x;
}

serial serial_drawn(tess_dtype dtype, tess_shape shape, int least, int most) {
  serial x = serial_zeros(dtype, shape);
  const int steps = tess_dtype_is_float(dtype) ? 8 : 1;
  least = (int)fmaxl(least, least_of(dtype));
  most = (int)fminl(most, greatest_of(dtype));
  for (int64_t i = 0; i < x.count; i++) {
    x.values[i] = (exact)(least * steps + below((most - least) * steps + 1)) / steps;
  }
  return x;
}

void spoil(serial *x) {
  if (!tess_dtype_is_float(x->dtype) || x->count == 0) return;
  for (int left = 1 + below(3); left > 0; left--) {
    const int where = below(x->count);
    x->values[where] = ONE_OF(exact, NAN, NAN, INFINITY, -INFINITY);
  }
}

position position_of(tess_shape shape, int64_t flat) {
  position where = {{0}};
  for (int axis = shape.ndim - 1; axis >= 0 && flat > 0; axis--) {
    where.at[axis] = flat % shape.dims[axis];
    flat /= shape.dims[axis];
  }
  return where;
}

exact *element(const serial *x, position where) {
  int64_t flat = 0;
  for (int axis = 0; axis < x->shape.ndim; axis++) {
    EXPECT(where.at[axis] >= 0 && where.at[axis] < x->shape.dims[axis], "axis %d has no %" PRId64,
           axis, where.at[axis]);
    flat = flat * x->shape.dims[axis] + where.at[axis];
  }
  return &x->values[flat];
}

exact broadcast_element(const serial *x, int ndim, position where) {
  position own = {{0}};
  for (int axis = 0; axis < x->shape.ndim; axis++) {
    if (x->shape.dims[axis] != 1) own.at[axis] = where.at[ndim - x->shape.ndim + axis];
  }
  return *element(x, own);
}

tess_shape spliced(tess_shape shape, int axis, int count, tess_shape middle) {
  tess_shape result = {0};
  for (int i = 0; i < axis; i++) result.dims[result.ndim++] = shape.dims[i];
  for (int i = 0; i < middle.ndim; i++) result.dims[result.ndim++] = middle.dims[i];
  for (int i = axis + count; i < shape.ndim; i++) result.dims[result.ndim++] = shape.dims[i];
  return result;
}

const char *shape_text(tess_shape shape) {
  enum { BYTES = 200 };
  char *text = trial_memory(BYTES);
  int length = snprintf(text, BYTES, "[");
  for (int axis = 0; axis < shape.ndim; axis++) {
    length +=
        snprintf(text + length, BYTES - length, "%s%" PRId64, axis ? "," : "", shape.dims[axis]);
  }
  snprintf(text + length, BYTES - length, "]");
  return text;
}
