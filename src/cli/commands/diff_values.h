/* Comparing the values of two arrays of one shape, a block at a time. */
#ifndef TESS_CLI_DIFF_VALUES_H
#define TESS_CLI_DIFF_VALUES_H

#include "input.h"
#include "words.h"

/* Without `by_value`, arrays of one dtype must have the same bits. */
typedef struct diff_tolerance {
  bool by_value;
  double absolute, relative;
} diff_tolerance;

typedef struct diff_outcome {
  int64_t count; /* of the values that differ */
  int64_t first; /* the position of one, and what each side has there */
  cli_number first_values[2];
  long double largest; /* of their distances; infinite if one is not a number */
} diff_outcome;

tess_status diff_values(const cli_file files[2], const int64_t indices[2],
                        const diff_tolerance *tolerance, diff_outcome *outcome);

#endif
