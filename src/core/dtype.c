/* The dtypes' names and sizes. */
#include "core/dtype.h"

#include <string.h>

static const struct {
  const char *name;
  int64_t size;
} dtypes[] = {
    [TESS_NO_DTYPE] = {"?", 0},
    [TESS_BOOL] = {"bool", 1},
    [TESS_I8] = {"i8", 1},
    [TESS_U8] = {"u8", 1},
    [TESS_I16] = {"i16", 2},
    [TESS_U16] = {"u16", 2},
    [TESS_I32] = {"i32", 4},
    [TESS_U32] = {"u32", 4},
    [TESS_I64] = {"i64", 8},
    [TESS_U64] = {"u64", 8},
    [TESS_F16] = {"f16", 2},
    [TESS_BF16] = {"bf16", 2},
    [TESS_F32] = {"f32", 4},
    [TESS_F64] = {"f64", 8},
    [TESS_F8_E4M3] = {"f8_e4m3", 1},
    [TESS_F8_E5M2] = {"f8_e5m2", 1},
    [TESS_F8_E4M3FNUZ] = {"f8_e4m3fnuz", 1},
    [TESS_F8_E5M2FNUZ] = {"f8_e5m2fnuz", 1},
    [TESS_F8_E8M0] = {"f8_e8m0", 1},
    [TESS_C64] = {"c64", 8},
    [TESS_C128] = {"c128", 16},
};

static tess_dtype known(tess_dtype dtype) {
  return dtype >= TESS_BOOL && dtype <= TESS_LAST_DTYPE ? dtype : TESS_NO_DTYPE;
}

int64_t tess_dtype_size(tess_dtype dtype) { return dtypes[known(dtype)].size; }

const char *tess_dtype_name(tess_dtype dtype) { return dtypes[known(dtype)].name; }

tess_status tess_dtype_check(tess_dtype dtype) {
  if (known(dtype) != TESS_NO_DTYPE) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "%d is not a dtype", (int)dtype);
}

tess_dtype tess_dtype_parse(const char *name) {
  for (tess_dtype dtype = TESS_BOOL; name && dtype <= TESS_LAST_DTYPE; dtype++) {
    if (strcmp(name, dtypes[dtype].name) == 0) return dtype;
  }
  tess_fail(
      TESS_ERROR_ARGUMENT,
      "\"%s\" is not a dtype: use bool, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, "
      "f64, f8_e4m3, f8_e5m2, f8_e4m3fnuz, f8_e5m2fnuz, f8_e8m0, c64 or c128",
      name ? name : "");
  return TESS_NO_DTYPE;
}
