/* bench_kernels [PATTERN]: the speed of one kernel table, for the cases whose names match. A time
 * is that of the best batch of calls, with whatever fits the caches already in them. Beside a rate
 * in bytes stands that of the table's own contiguous copy of as many. */
#include "measure.h"

int main(int argc, char **argv) { return measure_kernels(argc, argv, NULL); }
