/* The model that a run's description gives. reference.py has the same one in PyTorch. */
#ifndef TESS_TESTS_DIFFERENTIAL_TRAINING_MODEL_H
#define TESS_TESTS_DIFFERENTIAL_TRAINING_MODEL_H

#include <jansson.h>
#include <tessera/tessera.h>

enum { MOST_PARAMETERS = 32, MOST_LAYERS = 8 };

typedef struct model {
  const json_t *run, *step;
  tess_array *parameters[MOST_PARAMETERS];
  struct layer {
    const struct model *net;
    const json_t *description;
  } layers[MOST_LAYERS];
} model;

/* The one extra of a batch is its mask. */
tess_array *model_loss(tess_batch batch, void *argument);

/* Members of an object. */
static inline int64_t integer_of(const json_t *object, const char *key) {
  return json_integer_value(json_object_get(object, key));
}
static inline double real_of(const json_t *object, const char *key) {
  return json_number_value(json_object_get(object, key));
}
static inline const char *text_of(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}
static inline bool flag_of(const json_t *object, const char *key) {
  return json_is_true(json_object_get(object, key));
}
static inline json_t *item_in(const json_t *object, const char *key, size_t index) {
  return json_array_get(json_object_get(object, key), index);
}
static inline size_t length_of(const json_t *object, const char *key) {
  return json_array_size(json_object_get(object, key));
}

#endif
