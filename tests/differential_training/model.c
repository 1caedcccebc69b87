/* An embedding, some layers, and a head that is tied to the embedding. */
#include "model.h"

#include <string.h>

enum { TABLE, OUTPUT_BIAS };

/* No gradient reaches one that is idle in this step. */
static tess_array *parameter(const model *net, size_t index) {
  tess_array *values = net->parameters[index];
  return json_is_true(item_in(net->step, "idle", index)) ? tess_detach(values) : values;
}

static tess_array *weight_of(const struct layer *layer, size_t which) {
  return parameter(layer->net, (size_t)integer_of(layer->description, "first_parameter") + which);
}

static tess_array *drop(const struct layer *layer, tess_array *x) {
  const int64_t seed =
      integer_of(layer->description, "seed") + integer_of(layer->net->step, "number");
  return tess_dropout(x, real_of(layer->description, "probability"), (uint64_t)seed);
}

/* x is [batch, sequence, width], and so is the result. */
static tess_array *apply_layer(tess_array *x, void *argument) {
  const struct layer *layer = argument;
  const char *kind = text_of(layer->description, "kind");
  const tess_shape shape = tess_array_shape(x);
  if (strcmp(kind, "dropout") == 0) return drop(layer, x);
  if (strcmp(kind, "flat_dropout") == 0) {
    return tess_reshape(drop(layer, tess_reshape(x, TESS_SHAPE(-1, shape.dims[2]))), shape);
  }
  if (strcmp(kind, "sequence_first_dropout") == 0) {
    return tess_permute(drop(layer, tess_permute(x, TESS_AXES(1, 0, 2))), TESS_AXES(1, 0, 2));
  }
  tess_array *weight = weight_of(layer, 0), *bias = weight_of(layer, 1);
  if (strcmp(kind, "norm") == 0) return tess_layer_norm(x, weight, bias, 1e-2);
  if (strcmp(kind, "dense") == 0) return tess_tanh(tess_linear(x, drop(layer, weight), bias));
  tess_array *hidden = tess_linear(x, weight, bias);
  hidden = strcmp(kind, "attention") == 0 ? tess_causal_attention(hidden) : tess_gelu(hidden);
  return tess_add(x, tess_linear(drop(layer, hidden), weight_of(layer, 2), weight_of(layer, 3)));
}

static tess_array *masked_cross_entropy(tess_array *logits, tess_array *targets, tess_array *mask) {
  tess_context *ctx = tess_array_context(logits);
  const tess_shape shape = tess_array_shape(logits);
  const tess_dtype dtype = tess_array_dtype(logits);
  tess_array *classes =
      tess_iota(ctx, TESS_I32, TESS_SHAPE(shape.dims[2]), tess_sharding_replicated(ctx));
  tess_array *is_target =
      tess_equal(tess_reshape(targets, TESS_SHAPE(shape.dims[0], shape.dims[1], 1)), classes);
  tess_array *one_hot = tess_cast(is_target, dtype);
  tess_array *chances = tess_sum(tess_mul(tess_softmax(logits, 2), one_hot), TESS_AXES(2));
  tess_array *losses = tess_neg(tess_log(chances));
  tess_array *sum = tess_sum(tess_mul(losses, tess_cast(mask, dtype)), TESS_ALL_AXES);
  return tess_weighted_loss(sum, tess_sum(mask, TESS_ALL_AXES));
}

tess_array *model_loss(tess_batch batch, void *argument) {
  model *net = argument;
  tess_array *x = tess_embedding(batch.inputs, parameter(net, TABLE));
  for (size_t i = 0; i < length_of(net->run, "layers"); i++) {
    struct layer *layer = &net->layers[i];
    *layer = (struct layer){net, item_in(net->run, "layers", i)};
    x = flag_of(layer->description, "recomputes") ? tess_recompute(apply_layer, x, layer)
                                                  : apply_layer(x, layer);
  }
  tess_array *logits = tess_einsum("btw,vw->btv", x, parameter(net, TABLE));
  logits = tess_add(logits, parameter(net, OUTPUT_BIAS));
  if (!flag_of(net->run, "masked")) return tess_cross_entropy(logits, batch.targets);
  return masked_cross_entropy(logits, batch.targets, batch.extras[0]);
}
