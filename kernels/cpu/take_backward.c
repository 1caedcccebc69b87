/* The gradient of take. The picks of each entry are chained together first, so that the table is
 * written once, in order, and a sum of halves is rounded once. */
#include "kernels/cpu/indices.h"
#include "kernels/cpu/number.h"

enum { NO_PICK = -1 };

/* Sums the picks from `first` on into one entry of the table. */
static void sum_picks(const tess_gather *call, int64_t outer, int64_t entry, int64_t first,
                      const int64_t *next) {
  const tess_lanes lanes = call->lanes;
  _Alignas(CACHE_LINE) number scratch[2][CHUNK];
  for (int64_t column = 0; column < lanes.inner; column += CHUNK) {
    const int64_t count = tess_least(CHUNK, lanes.inner - column);
    const span target = {call->dtype, (outer * lanes.extent + entry) * lanes.inner + column, count};
    number *sums = wide_place(target, call->table, scratch[0]);
    memset(sums, 0, count * sizeof *sums);
    for (int64_t j = first; j != NO_PICK; j = next[j]) {
      const span pick = {call->dtype, (outer * call->indices.count + j) * lanes.inner + column,
                         count};
      const number *terms = read_wide(pick, call->picked, scratch[1]);
#pragma omp simd
      for (int64_t i = 0; i < count; i++) sums[i] += terms[i];
    }
    write_wide(target, call->table, sums);
  }
}

void TYPED(take_backward)(tess_queue *queue, const tess_gather *call) {
  const tess_lanes lanes = call->lanes;
  if (lanes.outer * lanes.extent * lanes.inner == 0) return;
  int64_t *first =
      queue->workspace(queue, (lanes.extent + call->indices.count) * (int64_t)sizeof *first);
  int64_t *next = first + lanes.extent;
  for (int64_t entry = 0; entry < lanes.extent; entry++) first[entry] = NO_PICK;
  for (int64_t j = call->indices.count - 1; j >= 0; j--) {
    const int64_t entry = place_of(&call->indices, j, lanes.extent);
    if (entry < 0) continue;
    next[j] = first[entry];
    first[entry] = j;
  }
  const int64_t bytes = lanes.inner * stored_size(call->dtype);
  for (int64_t outer = 0; outer < lanes.outer; outer++) {
    char *table = (char *)call->table + outer * lanes.extent * bytes;
    for (int64_t entry = 0; entry < lanes.extent; entry++) {
      const int64_t unpicked = entry;
      while (entry < lanes.extent && first[entry] == NO_PICK) entry++;
      memset(table + unpicked * bytes, 0, (entry - unpicked) * bytes);
      if (entry < lanes.extent) sum_picks(call, outer, entry, first[entry], next);
    }
  }
}
