/* The table of one instruction set. It sends each call to the code for its wide dtype. */
#include "kernels/cpu/entries.h"

#define BY_FLOAT(name, type)                                                        \
  static void name(tess_queue *queue, const type *call) {                           \
    (call->dtype == TESS_F64 ? LEVEL(name##_f64) : LEVEL(name##_f32))(queue, call); \
  }

#define BY_NUMBER(name, type)                               \
  static void name(tess_queue *queue, const type *call) {   \
    switch (call->dtype) {                                  \
      case TESS_I32: LEVEL(name##_i32)(queue, call); break; \
      case TESS_I64: LEVEL(name##_i64)(queue, call); break; \
      case TESS_F64: LEVEL(name##_f64)(queue, call); break; \
      default: LEVEL(name##_f32)(queue, call);              \
    }                                                       \
  }

TESS_FLOAT_KERNELS(BY_FLOAT)
TESS_NUMBER_KERNELS(BY_NUMBER)
BY_NUMBER(map, tess_map)

static void map_any(tess_queue *queue, const tess_map *call) {
  (call->dtype == TESS_BOOL ? LEVEL(map_bool) : map)(queue, call);
}

#define TYPED(name, type) .name = name,
#define UNTYPED(name, type) .name = LEVEL(name),
const tess_kernels LEVEL(table) = {.copy = LEVEL(copy),
                                   .combine = LEVEL(combine),
                                   .map = map_any,
                                   TESS_UNTYPED_KERNELS(UNTYPED) TESS_NUMBER_KERNELS(TYPED)
                                       TESS_FLOAT_KERNELS(TYPED)};
