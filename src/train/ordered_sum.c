/* An all-to-all of the terms, and then additions at each range's owner. */
#include "train/ordered_sum.h"

#include <tessera/ops.h>

#include "ops/pointwise.h"

static void add_arrived(tess_ordered_sums *sums, struct tess_arriving_terms *arriving) {
  if (!arriving->terms) return;
  TESS_AUTO(tess_array) terms = TESS_TAKE(arriving->terms);
  tess_array_arrive(terms);
  const tess_array *sum = sums->sums.items[arriving->sum];
  if (sum->count == 0) return;
  const int givers = (int)terms->shape.dims[0];
  TESS_AUTO_FREE tess_strided *rows = TESS_NEW(tess_strided, givers + 1);
  rows[0] = tess_array_strided(sum);
  for (int giver = 0; giver < givers; giver++) {
    const int64_t offset = giver * terms->layout.strides[0] * tess_dtype_size(terms->dtype);
    rows[giver + 1] = (tess_strided){terms->data + offset, {1}};
  }
  const tess_combine box = {sum->layout.shape, rows[0], rows, givers + 1};
  TESS_LAUNCH(tess_context_of(sum), combine, sum->dtype, TESS_SUM, &box, 1);
}

void tess_ordered_sums_add(tess_ordered_sums *sums, int64_t index, tess_array *term, int givers) {
  tess_context *ctx = tess_context_of(term);
  TESS_FRAME(ctx);
  struct tess_arriving_terms *oldest = &sums->arriving[sums->additions++ % TESS_TERMS_IN_FLIGHT];
  add_arrived(sums, oldest);

  /* One call adds several terms in wide arithmetic, so a narrower sum would show the grouping. */
  term = tess_array_contiguous(tess_cast_terms(term, tess_dtype_widened(term->dtype)));
  const tess_sharding *by_rows = tess_sharding_split(ctx, 0);
  if (index == sums->sums.count) {
    *TESS_APPEND(sums->sums) =
        tess_array_hold(tess_array_zeros(ctx, term->dtype, TESS_SHAPE(term->count), by_rows));
  }
  tess_array *terms = tess_array_view(term, TESS_SHAPE(givers, term->count), by_rows, term->data,
                                      (int64_t[]){term->count, 1});
  terms->strided = false;
  oldest->terms = tess_array_hold(tess_array_move_begin(terms, tess_sharding_split(ctx, 1)));
  oldest->sum = index;
}

tess_array *tess_ordered_sums_take(tess_ordered_sums *sums, int64_t index, tess_shape shape) {
  for (int i = 0; i < TESS_TERMS_IN_FLIGHT; i++) {
    add_arrived(sums, &sums->arriving[(sums->additions + i) % TESS_TERMS_IN_FLIGHT]);
  }
  TESS_AUTO(tess_array) sum = TESS_TAKE(sums->sums.items[index]);
  return tess_reshape(sum, shape);
}

void tess_ordered_sums_free(tess_ordered_sums *sums) {
  for (int i = 0; i < TESS_TERMS_IN_FLIGHT; i++) tess_drop(sums->arriving[i].terms);
  for (int64_t i = 0; i < sums->sums.count; i++) tess_drop(sums->sums.items[i]);
  free(sums->sums.items);
}
