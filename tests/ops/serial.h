/* Whole arrays on one rank, for the reference to compute with, and the seeded draws that fill them.
 */
#ifndef TESS_TESTS_OPS_SERIAL_H
#define TESS_TESTS_OPS_SERIAL_H

#include "harness/suite.h"
#include "kernels/reference.h"

typedef struct serial {
  tess_dtype dtype;
  tess_shape shape;
  int64_t count;
  exact *values; /* row-major, and not rounded to the dtype */
} serial;

/* An index into an array. */
typedef struct position {
  int64_t at[TESS_MAX_DIMS];
} position;

/* A trial has a scope, memory that lasts as long, and a story that any failure tells. Its seed
 * follows from its name, its number and the rank count. */
void begin_trial(const char *name, int number);
void end_trial(void);
void *trial_memory(size_t bytes); /* zeroed */
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
const char *story(void);
#define EXPECT(condition, format, ...) CHECK(condition, "%s\n" format, story(), ##__VA_ARGS__)

/* Runs so many trials, times TESSERA_TRIALS if that is set. */
#define FOR_TRIALS(name, count)                                                       \
  for (int trial = 0; trial < trial_count(count) && (begin_trial(name, trial), true); \
       trial++, end_trial())
int trial_count(int usual);

extern uint64_t trial_seed;
int below(int64_t bound);
bool one_in(int odds);
#define ONE_OF(type, ...) \
  ((type[]){__VA_ARGS__})[below(sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

/* Mostly a few elements, sometimes 1 and now and then 0. */
int64_t draw_extent(void);
tess_shape draw_small_shape(int least_ndim, int most_ndim);
tess_axes draw_order(int ndim);

serial serial_zeros(tess_dtype dtype, tess_shape shape);
serial serial_iota(tess_dtype dtype, tess_shape shape);
/* Multiples of 1/8, or integers, from `least` to `most`: every dtype holds them and short sums of
 * them exactly, and there are ties among them. */
serial serial_drawn(tess_dtype dtype, tess_shape shape, int least, int most);
/* Makes a few floats NaN or infinite. */
void spoil(serial *x);

position position_of(tess_shape shape, int64_t flat);
exact *element(const serial *x, position where);
/* The element that lands there when `x` is broadcast to `ndim` axes. */
exact broadcast_element(const serial *x, int ndim, position where);

/* `shape` with the `count` extents from `axis` on replaced by those of `middle`. */
tess_shape spliced(tess_shape shape, int axis, int count, tess_shape middle);
const char *shape_text(tess_shape shape);

#endif
