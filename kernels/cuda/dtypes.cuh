/* Dtypes as template arguments: what stores each, what computes it, and the choice at run time. */
#ifndef TESS_KERNELS_CUDA_DTYPES_CUH
#define TESS_KERNELS_CUDA_DTYPES_CUH

#include <type_traits>

#include "kernels/casts.h"
#include "kernels/cuda/launch.cuh"

namespace tess {

template <tess_dtype D>
struct Storage;
#define STORAGE(dtype, type) \
  template <>                \
  struct Storage<dtype> {    \
    using Type = type;       \
  };
TESS_STORED_DTYPES(STORAGE)
#undef STORAGE

template <tess_dtype D>
using Stored = typename Storage<D>::Type;

template <tess_dtype D>
constexpr tess_dtype WIDENED = D == TESS_F16 || D == TESS_BF16 ? TESS_F32 : D;

template <tess_dtype D>
using Wide = Stored<WIDENED<D>>;

/* The unsigned dtype of that many bytes, for moving bits. */
template <size_t Bytes>
constexpr tess_dtype BITS = Bytes == 1   ? TESS_U8
                            : Bytes == 2 ? TESS_U16
                            : Bytes == 4 ? TESS_U32
                                         : TESS_U64;

template <tess_dtype D>
DEVICE Wide<D> widen(Stored<D> element) {
  if constexpr (D == TESS_F16) {
    return tess_f32_from_f16(element);
  } else if constexpr (D == TESS_BF16) {
    return tess_f32_from_bf16(element);
  } else {
    return element;
  }
}

template <tess_dtype D>
DEVICE Stored<D> narrow(Wide<D> value) {
  if constexpr (D == TESS_F16) {
    return tess_f16_from_f32(value);
  } else if constexpr (D == TESS_BF16) {
    return tess_bf16_from_f32(value);
  } else {
    return value;
  }
}

template <tess_dtype D>
DEVICE const Stored<D> *at(const void *data, int64_t index) {
  return static_cast<const Stored<D> *>(data) + index;
}

template <tess_dtype D>
DEVICE Stored<D> *at(void *data, int64_t index) {
  return static_cast<Stored<D> *>(data) + index;
}

/* On the host: `value` as an element of `dtype`, in the low bytes. */
inline uint64_t bits_of(tess_dtype dtype, double value) {
  alignas(8) unsigned char element[8] = {};
  tess_store_value(dtype, element, 0, tess_value_of_f64(value));
  uint64_t bits;
  memcpy(&bits, element, sizeof bits);
  return bits;
}

/* Calls `use` with a value that converts to the dtype as a constant. */
template <tess_dtype... Choices, typename Use>
void with_dtype(tess_dtype dtype, Use use) {
  const bool found =
      ((dtype == Choices && (use(std::integral_constant<tess_dtype, Choices>()), true)) || ...);
  if (!found) {
    tess_fatal(TESS_ERROR_UNSUPPORTED, "a CUDA kernel was given %s, which it does not take",
               tess_dtype_name(dtype));
  }
}

template <typename Use>
void with_float(tess_dtype dtype, Use use) {
  with_dtype<TESS_F16, TESS_BF16, TESS_F32, TESS_F64>(dtype, use);
}

template <typename Use>
void with_number(tess_dtype dtype, Use use) {
  with_dtype<TESS_I32, TESS_I64, TESS_F16, TESS_BF16, TESS_F32, TESS_F64>(dtype, use);
}

template <typename Use>
void with_size(int64_t bytes, Use use) {
  const tess_dtype dtype = bytes == 1   ? TESS_U8
                           : bytes == 2 ? TESS_U16
                           : bytes == 4 ? TESS_U32
                           : bytes == 8 ? TESS_U64
                                        : TESS_NO_DTYPE;
  with_dtype<TESS_U8, TESS_U16, TESS_U32, TESS_U64>(dtype, use);
}

}  // namespace tess

#endif
