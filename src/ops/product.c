/* The ways to ask for a product: each checks its operands and labels their axes. */
#include <inttypes.h>
#include <string.h>
#include <tessera/ops.h>

#include "ops/contract.h"

static tess_shape batch_of(const tess_array *array) {
  return tess_shape_of(array->shape.ndim > 2 ? array->shape.ndim - 2 : 0, array->shape.dims);
}

tess_array *tess_matmul(tess_array *a, tess_array *b) {
  enum { ROW = TESS_MAX_DIMS, INNER, COLUMN };
  TESS_OPERATION(a, b);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_NUMBER, operands, 2));
  const int a_inner = a->shape.ndim - 1, b_inner = b->shape.ndim - (b->shape.ndim > 1 ? 2 : 1);
  if (a_inner < 0 || b_inner < 0) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_matmul takes no scalars, but has shapes %s and %s",
                       tess_shape_text(a->shape).text, tess_shape_text(b->shape).text);
  }
  if (a->shape.dims[a_inner] != b->shape.dims[b_inner]) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_matmul cannot multiply shapes %s and %s: %" PRId64 " meets %" PRId64,
                       tess_shape_text(a->shape).text, tess_shape_text(b->shape).text,
                       a->shape.dims[a_inner], b->shape.dims[b_inner]);
  }
  tess_contraction terms;
  if (tess_shape_broadcast(batch_of(a), batch_of(b), &terms.shape) != TESS_OK) {
    tess_fail_within("the batches of tess_matmul's %s and %s", tess_shape_text(a->shape).text,
                     tess_shape_text(b->shape).text);
    return NULL;
  }
  terms.result = tess_labels_from(0, terms.shape.ndim);
  terms.a = tess_labels_broadcast(batch_of(a), terms.shape);
  terms.b = tess_labels_broadcast(batch_of(b), terms.shape);
  terms.a.of[a_inner] = terms.b.of[b_inner] = INNER;
  if (a->shape.ndim > 1)
    tess_contraction_add_axis(&terms, terms.a.of[a_inner - 1] = ROW, a->shape.dims[a_inner - 1]);
  if (b->shape.ndim > 1) {
    tess_contraction_add_axis(&terms, terms.b.of[b_inner + 1] = COLUMN, b->shape.dims[b_inner + 1]);
  }
  return TESS_YIELD(tess_contract(operands, 2, &terms));
}

/* The letters of a formula so far. A letter's place is its label. */
typedef struct alphabet {
  char letters[TESS_MAX_LABELS + 1];
  int64_t extents[TESS_MAX_LABELS];
  int uses[TESS_MAX_LABELS];
} alphabet;

static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/* Reads the term of an operand, which has that shape; or that of the result, which sets it. */
static tess_status read_term(const char **text, const char *end, alphabet *known, tess_shape *shape,
                             tess_labels *labels) {
  const char *term = *text;
  const size_t length = strspn(term, LETTERS);
  const bool is_result = !*end;
  if (strncmp(term + length, end, is_result ? 1 : strlen(end)) != 0) {
    return tess_fail(TESS_ERROR_ARGUMENT, "it is not of the form \"ij,jk->ik\"");
  }
  *text += length + strlen(end);
  if (is_result && length <= TESS_MAX_DIMS) shape->ndim = (int)length;
  if (length != (size_t)shape->ndim) {
    if (is_result) return tess_fail(TESS_ERROR_ARGUMENT, "the result has more than 8 axes");
    return tess_fail(TESS_ERROR_ARGUMENT, "a term of %zu letters stands for shape %s", length,
                     tess_shape_text(*shape).text);
  }
  for (int axis = 0; axis < shape->ndim; axis++) {
    const char letter = term[axis];
    const int label = (int)strcspn(known->letters, (char[]){letter, 0});
    const bool is_new = !known->letters[label];
    if (memchr(term, letter, (size_t)axis) || (is_new && is_result)) {
      return tess_fail(TESS_ERROR_ARGUMENT, "%c stands %s", letter,
                       is_new ? "in one term only" : "twice in one term");
    }
    if (is_new) known->extents[label] = shape->dims[axis];
    if (is_result) shape->dims[axis] = known->extents[label];
    if (known->extents[label] != shape->dims[axis]) {
      return tess_fail(TESS_ERROR_ARGUMENT, "%c has the extents %" PRId64 " and %" PRId64, letter,
                       known->extents[label], shape->dims[axis]);
    }
    known->letters[label] = letter;
    known->uses[labels->of[axis] = label]++;
  }
  return TESS_OK;
}

static tess_status read_formula(const char *text, tess_shape a, tess_shape b,
                                tess_contraction *terms) {
  alphabet known = {0};
  TESS_TRY(read_term(&text, ",", &known, &a, &terms->a));
  TESS_TRY(read_term(&text, "->", &known, &b, &terms->b));
  TESS_TRY(read_term(&text, "", &known, &terms->shape, &terms->result));
  for (int label = 0; known.letters[label]; label++) {
    if (known.uses[label] > 1) continue;
    return tess_fail(TESS_ERROR_ARGUMENT, "%c stands in one term only", known.letters[label]);
  }
  return TESS_OK;
}

tess_array *tess_einsum(const char *formula, tess_array *a, tess_array *b) {
  TESS_OPERATION(a, b);
  if (!formula) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_einsum was given no formula");
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_NUMBER, operands, 2));
  TESS_AUTO_FREE char *packed = TESS_NEW(char, (int64_t)strlen(formula) + 1);
  for (size_t from = 0, to = 0; formula[from]; from++) {
    if (formula[from] != ' ') packed[to++] = formula[from];
  }
  tess_contraction terms = {0};
  if (read_formula(packed, a->shape, b->shape, &terms) != TESS_OK) {
    tess_fail_within("tess_einsum's formula \"%.100s\", for shapes %s and %s", formula,
                     tess_shape_text(a->shape).text, tess_shape_text(b->shape).text);
    return NULL;
  }
  return TESS_YIELD(tess_contract(operands, 2, &terms));
}
