/* The plain values that every other header uses: statuses, dtypes, shapes and option structs.
 *
 * Conventions of the whole API:
 *   - A "collective" call is made by every rank of the context, in the same order and with the same
 *     global arguments. A "local" call may be made by any rank alone.
 *   - A call that fails returns NULL or a status. A call that is handed NULL fails too, and leaves
 *     the message alone, so a chain of calls needs one check at its end.
 *   - A failure counts as handled once its message has been read, or once its status has been read
 *     and a call on a context has then succeeded. A NULL after that is reported as a new failure.
 *   - A returned handle belongs to the innermost open scope (see context.h). */
#ifndef TESSERA_CORE_H
#define TESSERA_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TESS_API extern "C" __attribute__((visibility("default")))
#else
#define TESS_API __attribute__((visibility("default")))
#endif

typedef struct tess_context tess_context;
typedef struct tess_mesh tess_mesh;
typedef struct tess_sharding tess_sharding;
typedef struct tess_array tess_array;

typedef enum tess_status {
  TESS_OK = 0,
  TESS_ERROR_ARGUMENT,    /* a wrong argument, setting or order of calls */
  TESS_ERROR_UNSUPPORTED, /* well formed, but beyond what Tessera or this build does */
  TESS_ERROR_MEMORY,
  TESS_ERROR_IO,
  TESS_ERROR_NOT_FOUND, /* no such file, or no such name in it */
  TESS_ERROR_MISMATCH,  /* a sound file that does not fit what was asked of it */
  TESS_ERROR_DAMAGED,   /* data that fails its checks */
  TESS_ERROR_DEVICE,
  TESS_ERROR_COMMUNICATION,
  TESS_ERROR_TIMEOUT
} tess_status;

/* Local. The calling thread's last failure: a sentence with the cause, and its status. The thread's
 * next failure overwrites the sentence. */
TESS_API const char *tess_last_error(void);
TESS_API tess_status tess_last_status(void);

/* Local. The status of the call that returned `handle`: TESS_OK, or for NULL the last failure's. */
TESS_API tess_status tess_status_of(const void *handle);

/* In a function that returns a status: returns that of `call` if it fails. */
#define TESS_TRY(call)                            \
  do {                                            \
    const tess_status tess_tried = (call);        \
    if (tess_tried != TESS_OK) return tess_tried; \
  } while (0)

/* Local. Records a failure of the caller's own, such as in a callback, and returns `status`.
 * Control characters in the message are escaped, so it is safe to print. */
TESS_API tess_status tess_fail(tess_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Local. Copies `text` for a terminal, with each byte of a control character written as \xNN, and
 * returns `escaped`. What does not fit ends in "..."; 4 * strlen(text) + 8 bytes always do. */
TESS_API const char *tess_escape(char *escaped, size_t capacity, const char *text);

/* Local. The library's version, as "major.minor.patch". */
TESS_API const char *tess_version(void);

typedef enum tess_dtype {
  TESS_NO_DTYPE = 0, /* in options: the default */
  TESS_BOOL,
  TESS_I8,
  TESS_U8,
  TESS_I16,
  TESS_U16,
  TESS_I32,
  TESS_U32,
  TESS_I64,
  TESS_U64,
  TESS_F16,
  TESS_BF16,
  TESS_F32,
  TESS_F64,
  /* The storage dtypes, which move, save, print and cast, but have no arithmetic (docs/dtypes.md).
   * The 8-bit floats have the names that safetensors gives them. */
  TESS_F8_E4M3, /* float8_e4m3fn in PyTorch */
  TESS_F8_E5M2,
  TESS_F8_E4M3FNUZ,
  TESS_F8_E5M2FNUZ,
  TESS_F8_E8M0, /* float8_e8m0fnu in PyTorch */
  TESS_C64,     /* complex64: two f32, the real part first, and aligned as one f32 is */
  TESS_C128     /* complex128: two f64, likewise */
} tess_dtype;

/* Local. Bytes in one element and a name such as "f32"; 0 and "?" for what is not a dtype. */
TESS_API int64_t tess_dtype_size(tess_dtype dtype);
TESS_API const char *tess_dtype_name(tess_dtype dtype);
/* Local. The dtype of that name, or TESS_NO_DTYPE with a message. */
TESS_API tess_dtype tess_dtype_parse(const char *name);

typedef enum tess_reduction { TESS_SUM = 0, TESS_MAX, TESS_MIN } tess_reduction;

/* Where tiles live. On the CPU back end all three are ordinary memory. */
typedef enum tess_memory_kind {
  TESS_MEMORY_DEFAULT = 0, /* the device's own, without saying so */
  TESS_MEMORY_DEVICE,
  TESS_MEMORY_PINNED_HOST,
  TESS_MEMORY_UNPINNED_HOST
} tess_memory_kind;

#define TESS_MAX_DIMS 8

typedef struct tess_shape {
  int ndim;
  int64_t dims[TESS_MAX_DIMS];
} tess_shape;

/* A list of array axes. Negative ones count from the end. */
typedef struct tess_axes {
  int count; /* -1: all of them */
  int axes[TESS_MAX_DIMS];
} tess_axes;

/* A list that is too long keeps its length, so that the call it is given to can refuse it. */
static inline tess_shape tess_shape_of(int ndim, const int64_t *dims) {
  tess_shape shape = {ndim, {0}};
  for (int axis = 0; axis < ndim && axis < TESS_MAX_DIMS; axis++) shape.dims[axis] = dims[axis];
  return shape;
}

static inline tess_axes tess_axes_of(int count, const int *axes) {
  tess_axes list = {count, {0}};
  for (int i = 0; i < count && i < TESS_MAX_DIMS; i++) list.axes[i] = axes[i];
  return list;
}

/* Local. The number of elements of a valid shape, and whether two shapes are the same. */
TESS_API int64_t tess_shape_count(tess_shape shape);
TESS_API bool tess_shape_equal(tess_shape a, tess_shape b);

#define TESS_SCALAR tess_shape_of(0, NULL)
#define TESS_ALL_AXES tess_axes_of(-1, NULL)

/* TESS_SHAPE(2, 3), TESS_AXES(1, 0) and TESS_OPTIONS(tess_save_options, .step = 100).
 * An option struct begins with its size. Zero is the default for each field, and NULL for all. */
#ifdef __cplusplus
template <typename... Extents>
inline tess_shape tess_shape_list(Extents... extents) {
  const int64_t dims[] = {static_cast<int64_t>(extents)...};
  return tess_shape_of(sizeof...(extents), dims);
}
template <typename... Axes>
inline tess_axes tess_axes_list(Axes... axes) {
  const int list[] = {static_cast<int>(axes)...};
  return tess_axes_of(sizeof...(axes), list);
}
template <typename Options>
inline const Options *tess_options_address(const Options &options) {
  return &options;
}
#define TESS_SHAPE(...) tess_shape_list(__VA_ARGS__)
#define TESS_AXES(...) tess_axes_list(__VA_ARGS__)
#define TESS_OPTIONS(type, ...) tess_options_address(type{.size = sizeof(type), __VA_ARGS__})
#else
#define TESS_LIST(type, ...) \
  (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)), (type[]) { __VA_ARGS__ }
#define TESS_SHAPE(...) tess_shape_of(TESS_LIST(int64_t, __VA_ARGS__))
#define TESS_AXES(...) tess_axes_of(TESS_LIST(int, __VA_ARGS__))
#define TESS_OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#endif

#endif
