/* Times kernel calls, and prints a line for each. */
#ifndef TESS_TESTS_SPEED_MEASURE_H
#define TESS_TESTS_SPEED_MEASURE_H

#include "kernels/fixture.h"

extern const kernel_fixture *backend;

/* Whether the command line asks for the case, whose name the next measurement will have. */
__attribute__((format(printf, 1, 2))) bool wanted(const char *format, ...);

/* Device memory with values in [0, 1), until the case has been measured. */
void *operand(tess_dtype dtype, int64_t count);
void release_operands(void);

/* The least that a call must read and write, and the arithmetic that it must do. Either may be 0.
 */
typedef struct cost {
  double bytes, flops;
} cost;

typedef struct stopwatch {
  cost each;
  int64_t batch, left; /* calls between readings of the clock */
  int batches;
  double began, batch_began, best;
} stopwatch;

/* True while another call is wanted. */
bool another_call(stopwatch *watch);

/* The same, but at the end it reports, and releases the operands. */
bool keep_going(stopwatch *watch);

#define MEASURE(what, entry, ...)                     \
  for (stopwatch watch = {what}; keep_going(&watch);) \
  backend->kernels->entry(backend->queue, __VA_ARGS__)

void measure_memory_kernels(void);
void measure_layers(void);

/* A whole program. `first`, unless NULL, runs once the back end is open. */
int measure_kernels(int argc, char **argv, void (*first)(void));

#endif
