/* The CUDA table, behind checks that a GPU could reach each operand. An emulated kernel would read
 * the host's memory, or past an allocation, without a fault. */
#include "gpu/runtime/emulator.h"
#include "kernels/cuda/table.h"

#include "core/dtype.h"

const tess_kernels *tess_unchecked_kernels(void);

static void require_bytes(const char *kernel, const char *name, const void *data, int64_t bytes) {
  if (bytes == 0 || tess_emulator_memory_of(data, bytes) != TESS_EMULATOR_HOST) return;
  tess_emulator_refuse("%s in %s is not within one allocation of device or pinned memory", name,
                       kernel);
}

static void require_box(const char *kernel, const char *name, const tess_strided *side,
                        tess_shape shape, int64_t size) {
  if (tess_shape_count(shape) == 0) return;
  int64_t least = 0, most = 0;
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t reach = (shape.dims[axis] - 1) * side->strides[axis];
    *(reach < 0 ? &least : &most) += reach;
  }
  require_bytes(kernel, name, (char *)side->data + least * size, (most - least + 1) * size);
}

#define BOX(side, shape, size) require_box(__func__, #side, &(side), shape, size)
#define RUN_OF(data, dtype, count) \
  require_bytes(__func__, #data, data, (count)*tess_dtype_size(dtype))
#define NARROW(field, count) RUN_OF(call->field, call->dtype, count)
#define WIDE(field, count) RUN_OF(call->field, tess_dtype_widened(call->dtype), count)

static void copy_checked(tess_queue *queue, int64_t element_size, const tess_copy *boxes,
                         int64_t count) {
  for (const tess_copy *box = boxes; box - boxes < count; box++) {
    BOX(box->target, box->shape, element_size);
    BOX(box->source, box->shape, element_size);
  }
  tess_unchecked_kernels()->copy(queue, element_size, boxes, count);
}

static void combine_checked(tess_queue *queue, tess_dtype dtype, tess_reduction reduction,
                            const tess_combine *boxes, int64_t count) {
  for (const tess_combine *box = boxes; box - boxes < count; box++) {
    BOX(box->target, box->shape, tess_dtype_size(dtype));
    for (int i = 0; i < box->term_count; i++)
      BOX(box->terms[i], box->shape, tess_dtype_size(dtype));
  }
  tess_unchecked_kernels()->combine(queue, dtype, reduction, boxes, count);
}

#define UNARY(...) 1,
#define BINARY(...) 2,
#define PREDICATE(name, domain, operands) -(operands),

static void map_checked(tess_queue *queue, const tess_map *call) {
  static const int negative_for_predicates[] = {
      TESS_UNARY_FORMULAS(UNARY) TESS_BINARY_FORMULAS(BINARY) TESS_PREDICATE_FORMULAS(PREDICATE)};
  const int operands = negative_for_predicates[call->formula];
  const int inputs = operands < 0 ? -operands : operands + (call->part != TESS_PART_VALUE);
  RUN_OF(call->result, operands < 0 ? TESS_BOOL : call->dtype, tess_shape_count(call->shape));
  for (int i = 0; i < inputs; i++) {
    if (call->inputs[i].data) BOX(call->inputs[i], call->shape, tess_dtype_size(call->dtype));
  }
  tess_unchecked_kernels()->map(queue, call);
}

static void select_checked(tess_queue *queue, const tess_select *call) {
  RUN_OF(call->result, TESS_U8, tess_shape_count(call->shape) * call->element_size);
  BOX(call->condition, call->shape, 1);
  if (call->if_true.data) BOX(call->if_true, call->shape, call->element_size);
  if (call->if_false.data) BOX(call->if_false, call->shape, call->element_size);
  tess_unchecked_kernels()->select(queue, call);
}

static void convert_checked(tess_queue *queue, const tess_convert *call) {
  RUN_OF(call->result, call->to, tess_shape_count(call->shape));
  BOX(call->source, call->shape, tess_dtype_size(call->from));
  tess_unchecked_kernels()->convert(queue, call);
}

static void generate_checked(tess_queue *queue, const tess_generate *call) {
  NARROW(result, tess_shape_count(call->shape));
  tess_unchecked_kernels()->generate(queue, call);
}

static void reduce_checked(tess_queue *queue, const tess_reduce *call) {
  const int64_t results = call->lanes.outer * call->lanes.inner;
  NARROW(source, results * call->lanes.extent);
  WIDE(result, results);
  if (call->indices) RUN_OF(call->indices, TESS_I64, results);
  tess_unchecked_kernels()->reduce(queue, call);
}

static void fixed_sum_checked(tess_queue *queue, const tess_fixed_sum *call) {
  const int64_t results = call->lanes.outer * call->lanes.inner;
  RUN_OF(call->exponents, TESS_I64, results);
  RUN_OF(call->digits, TESS_I64, results * TESS_FIXED_DIGIT_COUNT);
  if (call->pass == TESS_FIXED_RESULT) {
    WIDE(result, results);
  } else {
    NARROW(source, results * call->lanes.extent);
  }
  tess_unchecked_kernels()->fixed_sum(queue, call);
}

static tess_strided as_strided(tess_matrices x) {
  return (tess_strided){x.data, {x.batch_stride, x.row_stride, x.column_stride}};
}

static void product_checked(tess_queue *queue, const tess_product *call) {
  const tess_strided a = as_strided(call->a), b = as_strided(call->b), c = as_strided(call->c);
  BOX(a, TESS_SHAPE(call->batch, call->m, call->k), tess_dtype_size(call->dtype));
  BOX(b, TESS_SHAPE(call->batch, call->k, call->n), tess_dtype_size(call->dtype));
  BOX(c, TESS_SHAPE(call->batch, call->m, call->n), tess_dtype_size(call->dtype));
  if (call->bias) NARROW(bias, call->n);
  tess_unchecked_kernels()->product(queue, call);
}

static void layer_norm_inputs(const tess_normalize *call) {
  NARROW(x, call->rows * call->width);
  NARROW(scale, call->width);
  WIDE(mean, call->rows);
  WIDE(inverse_deviation, call->rows);
}

static void layer_norm_checked(tess_queue *queue, const tess_normalize *call) {
  layer_norm_inputs(call);
  NARROW(shift, call->width);
  NARROW(y, call->rows * call->width);
  tess_unchecked_kernels()->layer_norm(queue, call);
}

static void layer_norm_backward_checked(tess_queue *queue, const tess_normalize *call) {
  layer_norm_inputs(call);
  NARROW(dy, call->rows * call->width);
  NARROW(dx, call->rows * call->width);
  NARROW(dscale, call->width);
  NARROW(dshift, call->width);
  tess_unchecked_kernels()->layer_norm_backward(queue, call);
}

static void softmax_checked(tess_queue *queue, const tess_softmax_rows *call) {
  NARROW(x, call->rows * call->width);
  NARROW(y, call->rows * call->width);
  tess_unchecked_kernels()->softmax(queue, call);
}

static void softmax_backward_checked(tess_queue *queue, const tess_softmax_rows *call) {
  NARROW(y, call->rows * call->width);
  NARROW(dy, call->rows * call->width);
  NARROW(dx, call->rows * call->width);
  tess_unchecked_kernels()->softmax_backward(queue, call);
}

/* Returns the count of y. */
static int64_t attention_inputs(const tess_attend *call) {
  const int64_t rows = call->batch * call->sequence * call->heads;
  NARROW(qkv, 3 * rows * call->head);
  NARROW(y, rows * call->head);
  WIDE(log_sums, rows);
  return rows * call->head;
}

static void attention_checked(tess_queue *queue, const tess_attend *call) {
  attention_inputs(call);
  tess_unchecked_kernels()->attention(queue, call);
}

static void attention_backward_checked(tess_queue *queue, const tess_attend *call) {
  const int64_t count = attention_inputs(call);
  NARROW(dy, count);
  NARROW(dqkv, 3 * count);
  tess_unchecked_kernels()->attention_backward(queue, call);
}

static void take_operands(const tess_gather *call) {
  RUN_OF(call->indices.data, call->indices.dtype, call->indices.count);
  NARROW(table, call->lanes.outer * call->lanes.extent * call->lanes.inner);
  NARROW(picked, call->lanes.outer * call->indices.count * call->lanes.inner);
}

static void take_checked(tess_queue *queue, const tess_gather *call) {
  take_operands(call);
  tess_unchecked_kernels()->take(queue, call);
}

static void take_backward_checked(tess_queue *queue, const tess_gather *call) {
  take_operands(call);
  tess_unchecked_kernels()->take_backward(queue, call);
}

static void cross_entropy_inputs(const tess_entropy *call) {
  RUN_OF(call->targets.data, call->targets.dtype, call->targets.count);
  NARROW(logits, call->targets.count * call->width);
  WIDE(log_sums, call->targets.count);
}

static void cross_entropy_checked(tess_queue *queue, const tess_entropy *call) {
  cross_entropy_inputs(call);
  WIDE(picked, call->targets.count);
  tess_unchecked_kernels()->cross_entropy(queue, call);
}

static void cross_entropy_backward_checked(tess_queue *queue, const tess_entropy *call) {
  cross_entropy_inputs(call);
  WIDE(dloss, 1);
  NARROW(dlogits, call->targets.count * call->width);
  tess_unchecked_kernels()->cross_entropy_backward(queue, call);
}

static void adamw_checked(tess_queue *queue, const tess_adamw_update *call) {
  NARROW(parameter, call->count);
  NARROW(gradient, call->count);
  WIDE(first_moment, call->count);
  WIDE(second_moment, call->count);
  if (call->gradient_scale) RUN_OF(call->gradient_scale, TESS_F64, 1);
  tess_unchecked_kernels()->adamw(queue, call);
}

#define ENTRY(name, type) name##_checked,

const tess_kernels *tess_cuda_kernels(void) {
  static const tess_kernels table = {copy_checked, combine_checked, TESS_KERNELS(ENTRY)};
  return &table;
}
