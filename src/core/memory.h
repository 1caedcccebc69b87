/* Memory for bookkeeping, and release by scope. Running out of it is a fault, so
 * nothing here returns NULL. Tiles come from the device's pools instead. */
#ifndef TESS_CORE_MEMORY_H
#define TESS_CORE_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* Zeroed. Each is released with free. */
__attribute__((malloc, returns_nonnull)) void *tess_allocate(int64_t count, size_t size);
__attribute__((malloc, returns_nonnull)) void *tess_duplicate(const void *items, int64_t count,
                                                              size_t size);
__attribute__((malloc, returns_nonnull, format(printf, 1, 2))) char *tess_format(const char *format,
                                                                                 ...);

/* Makes room for one more in a list that only this function has allocated, whose capacity follows
 * from its count. The new item is zero, so a fault before it is set leaves a list that can be
 * freed.
 */
__attribute__((returns_nonnull)) void *tess_extend(void *items, int64_t count, size_t size);

#define TESS_NEW(type, count) ((type *)tess_allocate((count), sizeof(type)))

/* `*TESS_PUSH(items, count) = item;` */
#define TESS_PUSH(items, count) \
  ((items) = tess_extend((items), (count), sizeof *(items)), &(items)[(count)++])

/* A list whose count may be lowered, and which then keeps its room. `*TESS_APPEND(list) = item;` */
#define TESS_VECTOR(type)    \
  struct {                   \
    type *items;             \
    int64_t count, capacity; \
  }
#define TESS_APPEND(list)                                                                    \
  ((void)((list).count < (list).capacity ? NULL : TESS_PUSH((list).items, (list).capacity)), \
   &(list).items[(list).count++])

/* `TESS_AUTO(tess_plan) plan = ...;` calls tess_plan_free on it, unless NULL, when the block ends.
 * TESS_DEFINE_AUTO declares that pairing. Cleanup is local and never communicates. */
#define TESS_DEFINE_AUTO(type, release)         \
  static inline void type##_auto(type **slot) { \
    if (*slot) release(*slot);                  \
  }
#define TESS_AUTO(type) __attribute__((cleanup(type##_auto))) type *

/* `TESS_AUTO_FREE int *ranks = TESS_NEW(int, count);` */
static inline void tess_free_auto(void *slot) { free(*(void **)slot); }
#define TESS_AUTO_FREE __attribute__((cleanup(tess_free_auto)))

/* Takes the value out of such a variable, so that it outlives the block. */
#define TESS_TAKE(variable)                  \
  __extension__({                            \
    __typeof__(variable) taken = (variable); \
    (variable) = NULL;                       \
    taken;                                   \
  })

#define TESS_COUNT(items) ((int)(sizeof(items) / sizeof *(items)))

#endif
