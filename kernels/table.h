/* The kernel table, which the CPU and CUDA back ends each fill.
 *
 * Kernels only compute: the caller has checked dtypes and shapes. They may run later than they are
 * called, in the queue's order, but have read their argument structs by the time that they return.
 * Strides count elements. Any extent may be 0, and a pointer to no elements may be NULL. Data is
 * aligned only to tess_dtype_part. f16 and bf16 are computed in f32 and rounded once; "wide" below
 * means that dtype (tess_dtype_widened). The same call always gives the same bits. */
#ifndef TESS_KERNELS_TABLE_H
#define TESS_KERNELS_TABLE_H

#include <tessera/core.h>

#include "kernels/formula_list.h"

typedef struct tess_queue {
  void *stream; /* a cudaStream_t; NULL on the CPU */
  void *blas;   /* a cublasHandle_t on that stream; NULL on the CPU */
  /* Device memory for one kernel call, aligned to 256 bytes and uninitialised. A second request
   * takes the place of the first. Only the compute queue has it: copy and combine use none. */
  void *(*workspace)(struct tess_queue *queue, int64_t bytes);
  void *owner;
} tess_queue;

typedef struct tess_strided {
  void *data;
  int64_t strides[TESS_MAX_DIMS]; /* a source's may be 0; any may be negative */
} tess_strided;

/* On a GPU either side may also be pinned host memory. The sides do not overlap. */
typedef struct tess_copy {
  tess_shape shape;
  tess_strided target;
  tess_strided source;
} tess_copy;

/* target = terms[0] op terms[1] op ..., left to right, in wide arithmetic. Any but a storage dtype:
 * bool sums by "or", and integers wrap. A NaN wins a maximum or minimum. The target may be one of
 * the terms: on a GPU, the first or second. */
typedef struct tess_combine {
  tess_shape shape;
  tess_strided target;
  const tess_strided *terms;
  int term_count;
} tess_combine;

typedef enum tess_formula_part {
  TESS_PART_VALUE,      /* inputs x, or a and b */
  TESS_PART_GRADIENT_A, /* floats only: inputs g and v, or g, a and b */
  TESS_PART_GRADIENT_B
} tess_formula_part;

/* An input with NULL data is the number `constant`, taken to the wide dtype. The result may be one
 * of the inputs. An element's bits do not depend on its place or on the strides. */
typedef struct tess_map {
  tess_formula formula;
  tess_formula_part part;
  tess_dtype dtype; /* of the inputs, and of the result unless the formula is a predicate */
  tess_shape shape;
  void *result; /* row-major */
  tess_strided inputs[3];
  double constant;
} tess_map;

/* A side with NULL data is zero. */
typedef struct tess_select {
  int64_t element_size;
  tess_shape shape;
  void *result; /* row-major */
  tess_strided condition, if_true, if_false;
} tess_select;

/* As tess_cast promises. */
typedef struct tess_convert {
  tess_dtype from, to;
  tess_shape shape;
  void *result; /* row-major */
  tess_strided source;
} tess_convert;

typedef enum tess_sequence {
  TESS_SEQUENCE_CONSTANT, /* `value`, converted from f64 */
  TESS_SEQUENCE_IOTA,     /* the global index, converted from i64 */
  TESS_SEQUENCE_UNIFORM,  /* floats only: Philox of the seed and the global index; in [0, 1) */
  TESS_SEQUENCE_NORMAL
} tess_sequence;

/* Element i of the tile has the global index first + sum(i * index_strides). */
typedef struct tess_generate {
  tess_sequence sequence;
  tess_dtype dtype;
  tess_shape shape;
  void *result; /* row-major */
  int64_t first;
  int64_t index_strides[TESS_MAX_DIMS];
  double value;
  uint64_t seed;
} tess_generate;

/* Kernels that work along one axis see a contiguous tile as [outer, extent, inner]. */
typedef struct tess_lanes {
  int64_t outer, extent, inner;
} tess_lanes;

/* Numbers only, to [outer, inner] in the wide dtype. No elements give 0, the dtype's least (-inf)
 * or its greatest. A float sum is as accurate as a pairwise one. A NaN wins an extreme. */
typedef struct tess_reduce {
  tess_reduction reduction;
  bool squares; /* sums the squares */
  tess_dtype dtype;
  tess_lanes lanes;
  const void *source;
  void *result;
  int64_t *indices; /* extremes only, or NULL: where the first one, or the first NaN, is; else -1 */
} tess_reduce;

typedef enum tess_fixed_pass {
  TESS_FIXED_EXPONENTS, /* raises `exponents` to those of the source's terms */
  TESS_FIXED_DIGITS,    /* adds the terms to `digits`, given the exponents of the whole sum */
  TESS_FIXED_RESULT     /* rounds the whole sum's digits to `result` */
} tess_fixed_pass;

enum { TESS_FIXED_DIGIT_COUNT = 3 };

/* A sum of floats in fixed point, which may span calls and ranks: see fixed_point.h. */
typedef struct tess_fixed_sum {
  tess_fixed_pass pass;
  bool squares;
  int bits; /* of a digit: at most 50, and 62 less those of the whole sum's number of terms */
  tess_dtype dtype;
  tess_lanes lanes;
  const void *source;
  int64_t *exponents; /* [outer, inner], from zeros */
  int64_t *digits;    /* [outer, inner, TESS_FIXED_DIGIT_COUNT], from zeros */
  void *result;       /* [outer, inner], wide */
} tess_fixed_sum;

typedef struct tess_matrices {
  void *data;
  int64_t batch_stride, row_stride, column_stride;
} tess_matrices;

/* c = a b (+ bias) (+ c) for each of a batch, with a [m, k], b [k, n] and c [m, n]. Numbers only.
 * In each matrix one stride is 1 and the other at least that axis's extent, whatever the extents.
 * The batch strides of a and b may be 0. k may be 0. Extents may pass 32 bits. */
typedef struct tess_product {
  tess_dtype dtype;
  int64_t batch, m, n, k;
  tess_matrices a, b, c;
  const void *bias; /* [n] or NULL; with it, c's column stride is 1 */
  bool accumulates;
  bool is_wide; /* c is of the wide dtype; not with a bias or `accumulates` */
} tess_product;

/* Floats, contiguous. The forward pass writes y, mean and inverse_deviation; the backward pass
 * reads x, scale, those two and dy, and writes the other gradients. */
typedef struct tess_normalize {
  tess_dtype dtype;
  int64_t rows, width;
  double epsilon;
  const void *x, *scale, *shift;
  void *y;
  void *mean, *inverse_deviation; /* [rows], wide */
  const void *dy;
  void *dx;
  void *dscale, *dshift; /* [width], wide */
} tess_normalize;

/* Floats, contiguous [rows, width]. Forward: x to y. Backward: y and dy to dx. */
typedef struct tess_softmax_rows {
  tess_dtype dtype;
  int64_t rows, width;
  const void *x;
  void *y;
  const void *dy;
  void *dx;
} tess_softmax_rows;

/* Causal, floats, contiguous, scaled by 1 / sqrt(head). Workspace is at most linear in the
 * sequence. The forward pass writes y and log_sums; the backward pass reads qkv, those two and dy.
 * No bit of an earlier position's y depends on a later position, whatever that holds. A position
 * whose dy is all zeros adds nothing to any gradient, even if its values or its y are not finite.
 */
typedef struct tess_attend {
  tess_dtype dtype;
  int64_t batch, sequence, heads, head;
  const void *qkv; /* [batch, sequence, 3, heads, head] */
  void *y;         /* [batch, sequence, heads, head] */
  void *log_sums;  /* [batch, heads, sequence], wide */
  const void *dy;
  void *dqkv;
} tess_attend;

/* Indices into an axis of `total` entries, of which this tile has those from `first` on. */
typedef struct tess_indices {
  const void *data; /* contiguous */
  tess_dtype dtype; /* i32 or i64 */
  int64_t count;
  int64_t first, total;
  bool wraps; /* a negative index counts from the end */
} tess_indices;

/* take, of any real dtype: picked[o, j, i] = table[o, indices[j] - first, i]. An index that another
 * tile has gives -0.0 in a float of 16 bits or more, or else zero bits, and a bad one NaN (or 0).
 * take_backward, of f32 and f64, adds what was picked to the table, in rising j. Its time does not
 * depend on the entries that were not picked. */
typedef struct tess_gather {
  tess_dtype dtype;
  tess_lanes lanes; /* of the table */
  tess_indices indices;
  void *table;
  void *picked; /* [outer, indices.count, inner] */
} tess_gather;

/* One tile [targets.count, width] of the logits; floats, contiguous.
 * Forward: each row's log sum exp over the tile (-inf for no width), and its target's logit (0 if
 * another tile has it, NaN if it is outside the vocabulary).
 * Backward, with the whole rows' log_sums: dlogits = (softmax - one hot) * *dloss * scale, all NaN
 * in a row whose target is outside the vocabulary. dlogits may be the logits. */
typedef struct tess_entropy {
  tess_dtype dtype;
  int64_t width;
  tess_indices targets;
  const void *logits;
  void *log_sums, *picked; /* [targets.count], wide */
  const void *dloss;       /* one element on the device, wide */
  double scale;
  void *dlogits;
} tess_entropy;

/* PyTorch's AdamW, in place, on contiguous floats. The moments are wide. */
typedef struct tess_adamw_update {
  tess_dtype dtype;
  int64_t count;
  void *parameter, *first_moment, *second_moment;
  const void *gradient;
  const double *gradient_scale; /* one element on the device, or NULL for 1 */
  double learning_rate, beta1, beta2, epsilon, weight_decay;
  int64_t step; /* from 1 */
} tess_adamw_update;

/* X(kernel, its call): all but copy and combine. The lists differ in the dtypes that a CPU kernel
 * is compiled for: each wide float, each wide number, or once for all. */
#define TESS_FLOAT_KERNELS(X)             \
  X(fixed_sum, tess_fixed_sum)            \
  X(layer_norm, tess_normalize)           \
  X(layer_norm_backward, tess_normalize)  \
  X(softmax, tess_softmax_rows)           \
  X(softmax_backward, tess_softmax_rows)  \
  X(attention, tess_attend)               \
  X(attention_backward, tess_attend)      \
  X(take_backward, tess_gather)           \
  X(cross_entropy, tess_entropy)          \
  X(cross_entropy_backward, tess_entropy) \
  X(adamw, tess_adamw_update)
#define TESS_NUMBER_KERNELS(X) \
  X(reduce, tess_reduce)       \
  X(product, tess_product)
#define TESS_UNTYPED_KERNELS(X) \
  X(select, tess_select)        \
  X(convert, tess_convert)      \
  X(generate, tess_generate)    \
  X(take, tess_gather)
#define TESS_KERNELS(X) \
  TESS_FLOAT_KERNELS(X) TESS_NUMBER_KERNELS(X) TESS_UNTYPED_KERNELS(X) X(map, tess_map)

#define TESS_KERNEL_SLOT(name, type) void (*name)(tess_queue * queue, const type *call);
typedef struct tess_kernels {
  void (*copy)(tess_queue *queue, int64_t element_size, const tess_copy *boxes, int64_t count);
  void (*combine)(tess_queue *queue, tess_dtype dtype, tess_reduction reduction,
                  const tess_combine *boxes, int64_t count);
  TESS_KERNELS(TESS_KERNEL_SLOT)
} tess_kernels;

#endif
