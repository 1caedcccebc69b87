/* Fuzzes the parser of tess_einsum's formulas. The operands are ones, and each of their axes has
 * two elements. So each element of the result is 2 to the power of the letters that are summed. */
#include "core/memory.h"
#include "fuzz/one_rank.h"

static int count_letters(const char *text, const char *ends) {
  int count = 0;
  for (; *text && !strchr(ends, *text); text++) count += isalpha((unsigned char)*text) != 0;
  return count;
}

static tess_array *ones_for(const char *term) {
  static const int64_t dims[TESS_MAX_DIMS] = {2, 2, 2, 2, 2, 2, 2, 2};
  const tess_shape shape = tess_shape_of(count_letters(term, ",-") % (TESS_MAX_DIMS + 1), dims);
  return tess_full(ctx, TESS_F32, shape, 1, tess_sharding_replicated(ctx));
}

static void require_sums(const char *formula, tess_array *result) {
  int letters = 0;
  for (const char *at = formula; *at; at++) {
    letters += isalpha((unsigned char)*at) && strchr(formula, *at) == at;
  }
  const tess_shape shape = tess_array_shape(result);
  const int64_t count = tess_shape_count(shape);
  FUZZ_REQUIRE(shape.ndim == count_letters(strchr(formula, '>'), "") && count == 1 << shape.ndim);
  TESS_AUTO_FREE float *values = TESS_NEW(float, count);
  FUZZ_REQUIRE(tess_to_host(result, values, count * sizeof *values) == TESS_OK);
  for (int64_t i = 0; i < count; i++) FUZZ_REQUIRE(values[i] == 1 << (letters - shape.ndim));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *formula = strndup((const char *)data, size);
  const char *comma = strchr(formula, ',');
  const tess_scope scope = open_scope();
  tess_array *a = ones_for(formula);
  tess_array *b = ones_for(comma ? comma + 1 : "");
  tess_array *result = tess_einsum(formula, a, b);
  if (result) {
    require_sums(formula, result);
  } else {
    require_plain_refusal("tess_einsum");
  }
  tess_scope_close(scope);
  return 0;
}
