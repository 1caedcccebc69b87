/* The layers of a neural network. Each is collective, takes floats, has a gradient, and gives a
 * result that belongs to the innermost scope. */
#ifndef TESSERA_NN_H
#define TESSERA_NN_H

#include <tessera/core.h>

/* x w + bias. The bias has the shape of the weight's last axes, and the weight's other axes are
 * contracted with the last axes of x:  [..., heads, head] by [heads, head, width] and [width]. */
TESS_API tess_array *tess_linear(tess_array *x, tess_array *weight, tess_array *bias);

/* Normalises the last axis, then scales and shifts it by two vectors. */
TESS_API tess_array *tess_layer_norm(tess_array *x, tess_array *scale, tess_array *shift,
                                     double epsilon);

TESS_API tess_array *tess_softmax(tess_array *x, int axis);

/* Queries, keys and values as [batch, sequence, 3, heads, head] give [batch, sequence, heads,
 * head]. A position attends to itself and those before it, with scores scaled by 1 / sqrt(head).
 * Memory is linear in the sequence. Splits of the batch and the heads are kept. An infinity or a
 * NaN at one position spoils neither the outputs before it nor their gradients: an output whose
 * gradient is all zeros passes nothing back. */
TESS_API tess_array *tess_causal_attention(tess_array *qkv);

/* Rows of a [vocabulary, width] table, by i32 or i64 ids of any shape: [..., width]. An id outside
 * the table gives a row of NaN. */
TESS_API tess_array *tess_embedding(tess_array *ids, tess_array *table);

/* The mean, over all positions, of -log softmax(logits)[target], for logits [..., vocabulary] and
 * i32 or i64 targets [...]. The result is f32, or f64 for f64 logits. A split vocabulary stays
 * split. A target outside it gives NaN. */
TESS_API tess_array *tess_cross_entropy(tess_array *logits, tess_array *targets);

/* Zeroes each element with that probability and scales the rest by 1 / (1 - probability). The mask
 * is a function of the seed and the global index. In a loss function that is the index in the whole
 * batch's array, so the mask does not depend on the micro-batches or the ranks. */
TESS_API tess_array *tess_dropout(tess_array *x, double probability, uint64_t seed);

#endif
