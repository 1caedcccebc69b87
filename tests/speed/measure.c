/* The stopwatch, the operands and the table of results. */
#include <fnmatch.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "measure.h"

enum { MOST_OPERANDS = 16, LEAST_BATCHES = 5 };
static const double BATCH_SECONDS = 5e-4, CASE_SECONDS = 0.15;

const kernel_fixture *backend;
static const char *pattern = "*";
static char case_name[80];
static void *operands[MOST_OPERANDS];
static int operand_count, measured;

bool wanted(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(case_name, sizeof case_name, format, arguments);
  va_end(arguments);
  const bool matches = fnmatch(pattern, case_name, 0) == 0;
  measured += matches;
  return matches;
}

void *operand(tess_dtype dtype, int64_t count) {
  if (operand_count == MOST_OPERANDS) abort();
  void *data = fixture_allocate(count * tess_dtype_size(dtype));
  const tess_generate fill = {TESS_SEQUENCE_UNIFORM, dtype, TESS_SHAPE(count), data, 0, {1},
                              .seed = operand_count};
  backend->kernels->generate(backend->queue, &fill);
  return operands[operand_count++] = data;
}

void release_operands(void) {
  while (operand_count > 0) fixture_release(operands[--operand_count]);
}

static double seconds_when_idle(void) {
  fixture_wait();
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Batches grow until the clock, and a device's latency, are small beside them. */
bool another_call(stopwatch *watch) {
  if (watch->left-- > 0) return true;
  const double now = seconds_when_idle();
  if (watch->batch == 0) {
    *watch = (stopwatch){watch->each, .batch = 1, .began = now, .best = INFINITY};
  } else {
    watch->best = fmin(watch->best, (now - watch->batch_began) / (double)watch->batch);
    if (watch->best * (double)watch->batch < BATCH_SECONDS) watch->batch *= 2;
    if (++watch->batches >= LEAST_BATCHES &&
        (backend->is_emulated || now - watch->began > CASE_SECONDS))
      return false;
  }
  watch->batch_began = now;
  watch->left = watch->batch - 1;
  return true;
}

static double seconds_to_copy(double bytes) {
  const int64_t count = (int64_t)(bytes / 2 / sizeof(float));
  const tess_copy box = {
      TESS_SHAPE(count), {operand(TESS_F32, count), {1}}, {operand(TESS_F32, count), {1}}};
  stopwatch watch = {0};
  while (another_call(&watch)) backend->kernels->copy(backend->queue, sizeof(float), &box, 1);
  release_operands();
  return watch.best;
}

bool keep_going(stopwatch *watch) {
  if (another_call(watch)) return true;
  release_operands();
  const cost each = watch->each;
  printf("%-52s %12.2f", case_name, watch->best * 1e6);
  if (each.bytes > 0) {
    printf(" %9.1f %9.1f", each.bytes / watch->best / 1e9,
           each.bytes / seconds_to_copy(each.bytes) / 1e9);
  }
  if (each.flops > 0) printf(" %*.1f", each.bytes > 0 ? 9 : 29, each.flops / watch->best / 1e9);
  printf("\n");
  fflush(stdout);
  return false;
}

int measure_kernels(int argc, char **argv, void (*first)(void)) {
  if (argc > 1) pattern = argv[1];
  backend = fixture_open();
  if (!backend) return 77;
  if (first) first();
  printf("%-52s %12s %9s %9s %9s\n", backend->name, "us", "GB/s", "copy GB/s", "GFLOP/s");
  measure_memory_kernels();
  measure_layers();
  fixture_close();
  if (measured == 0)
    fprintf(stderr, "no case matches; give a pattern such as 'copy*' or '*124M*'\n");
  return measured == 0;
}
