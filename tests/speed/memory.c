/* The kernels that move tiles, or that should run at the speed of memory on large ones. */
#include "measure.h"

enum { MOST_TERMS = 4 };

static cost passes(int count, int64_t elements) {
  return (cost){.bytes = (double)(count * elements) * sizeof(float)};
}

/* The left half of each row, as in a reshard from rows to columns. */
static void copy_box(int64_t side) {
  if (!wanted("copy box %lld x %lld", (long long)side, (long long)side)) return;
  const tess_copy box = {TESS_SHAPE(side, side),
                         {operand(TESS_F32, side * side), {side, 1}},
                         {operand(TESS_F32, 2 * side * side), {2 * side, 1}}};
  MEASURE(passes(2, side * side), copy, sizeof(float), &box, 1);
}

static void transpose(tess_dtype dtype, int64_t side) {
  if (!wanted("copy transposed %lld x %lld %s", (long long)side, (long long)side,
              tess_dtype_name(dtype)))
    return;
  const int64_t size = tess_dtype_size(dtype);
  const tess_copy box = {TESS_SHAPE(side, side),
                         {operand(dtype, side * side), {side, 1}},
                         {operand(dtype, side * side), {1, side}}};
  MEASURE((cost){.bytes = 2.0 * (double)(side * side * size)}, copy, size, &box, 1);
}

static void combine(int term_count, int64_t count) {
  if (!wanted("combine %d terms of %lld", term_count, (long long)count)) return;
  tess_strided terms[MOST_TERMS];
  for (int i = 0; i < term_count; i++) terms[i] = (tess_strided){operand(TESS_F32, count), {1}};
  const tess_combine box = {TESS_SHAPE(count), {operand(TESS_F32, count), {1}}, terms, term_count};
  MEASURE(passes(term_count + 1, count), combine, TESS_F32, TESS_SUM, &box, 1);
}

static void map(const char *name, tess_formula formula, int inputs, int64_t count) {
  if (!wanted("map %s %lld", name, (long long)count)) return;
  tess_map call = {formula, TESS_PART_VALUE, TESS_F32, TESS_SHAPE(count), operand(TESS_F32, count)};
  for (int i = 0; i < inputs; i++) call.inputs[i] = (tess_strided){operand(TESS_F32, count), {1}};
  MEASURE(passes(inputs + 1, count), map, &call);
}

static void convert(tess_dtype to, int64_t count) {
  if (!wanted("convert %lld f32 to %s", (long long)count, tess_dtype_name(to))) return;
  const tess_convert call = {
      TESS_F32, to, TESS_SHAPE(count), operand(to, count), {operand(TESS_F32, count), {1}}};
  MEASURE((cost){.bytes = (double)(count * (4 + tess_dtype_size(to)))}, convert, &call);
}

static void reduce(tess_reduction reduction, int64_t extent, int64_t inner) {
  const char *name = reduction == TESS_SUM ? "sum" : "max";
  if (!wanted("reduce %s down %lld x %lld", name, (long long)extent, (long long)inner)) return;
  const tess_reduce call = {reduction,
                            false,
                            TESS_F32,
                            {1, extent, inner},
                            operand(TESS_F32, extent * inner),
                            operand(TESS_F32, inner)};
  MEASURE(passes(1, extent * inner), reduce, &call);
}

static void generate(const char *name, tess_sequence sequence, int64_t count) {
  if (!wanted("generate %s %lld", name, (long long)count)) return;
  const tess_generate call = {sequence, TESS_F32, TESS_SHAPE(count), operand(TESS_F32, count),
                              0,        {1}};
  MEASURE(passes(1, count), generate, &call);
}

void measure_memory_kernels(void) {
  for (int64_t side = 32; side <= 8192; side *= 4) copy_box(side);
  for (int64_t side = 32; side <= 8192; side *= 4) transpose(TESS_F32, side);
  transpose(TESS_F32, 5001);
  transpose(TESS_BF16, 8192);
  transpose(TESS_F64, 4096);
  for (int64_t count = 1 << 17; count <= 1 << 25; count <<= 8) {
    combine(2, count);
    combine(MOST_TERMS, count);
    map("add", TESS_FORMULA_add, 2, count);
    map("exp", TESS_FORMULA_exp, 1, count);
    map("log", TESS_FORMULA_log, 1, count);
    map("tanh", TESS_FORMULA_tanh, 1, count);
    convert(TESS_F16, count);
    convert(TESS_BF16, count);
    for (int64_t inner = 1; inner <= 4096; inner *= inner == 1 ? 4 : 1024) {
      reduce(TESS_SUM, count / inner, inner);
      reduce(TESS_MAX, count / inner, inner);
    }
  }
  generate("uniform", TESS_SEQUENCE_UNIFORM, 1 << 20);
  generate("normal", TESS_SEQUENCE_NORMAL, 1 << 20);
}
