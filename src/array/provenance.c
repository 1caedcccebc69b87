/* Each record holds its base's, so a chain outlives the temporaries in the middle of it. */
#include "array/provenance.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/integer.h"
#include "core/text.h"

enum { MOST_SAMPLED = 1024 }; /* elements; Linux takes no more in one call */
enum { WIDEST_ELEMENT = 16 }; /* bytes */

typedef struct tess_memory_sample {
  char *data; /* NULL for a GPU's memory */
  tess_layout layout;
  int64_t count, element_size;
  uint64_t hash;
} memory_sample;

/* One element from each of equal ranges, at a place that varies so as not to follow a column. */
static int list_sampled(const memory_sample *sample, struct iovec *elements) {
  enum { PRIME = 7919 };
  const int count = (int)tess_least(sample->count, MOST_SAMPLED);
  for (int i = 0; i < count; i++) {
    const int64_t range = sample->count / count;
    int64_t position = tess_split_start(sample->count, count, i) + (int64_t)i * PRIME % range;
    int64_t offset = 0;
    for (int axis = sample->layout.shape.ndim - 1; axis >= 0; axis--) {
      offset += position % sample->layout.shape.dims[axis] * sample->layout.strides[axis];
      position /= sample->layout.shape.dims[axis];
    }
    elements[i] =
        (struct iovec){sample->data + offset * sample->element_size, (size_t)sample->element_size};
  }
  return count;
}

static memory_sample *take_sample(const tess_array *wrapped) {
  memory_sample *sample = TESS_NEW(memory_sample, 1);
  *sample = (memory_sample){tess_buffer_on_host(wrapped->buffer) ? wrapped->data : NULL,
                            wrapped->layout, wrapped->count, tess_dtype_size(wrapped->dtype)};
  if (!sample->data) return sample;
  struct iovec elements[MOST_SAMPLED];
  char values[MOST_SAMPLED * WIDEST_ELEMENT];
  const int count = list_sampled(sample, elements);
  for (int i = 0; i < count; i++) {
    memcpy(values + i * sample->element_size, elements[i].iov_base, elements[i].iov_len);
  }
  sample->hash = XXH3_64bits(values, count * sample->element_size);
  return sample;
}

/* The view is a copy, so the caller may have freed the memory. The kernel then reports EFAULT,
 * where reading it here would crash. */
static bool sample_has_changed(const memory_sample *sample) {
  if (!sample->data) return sample->count > 0;
  struct iovec elements[MOST_SAMPLED];
  char values[MOST_SAMPLED * WIDEST_ELEMENT];
  const int count = list_sampled(sample, elements);
  const struct iovec all = {values, count * sample->element_size};
  const ssize_t got = process_vm_readv(getpid(), &all, 1, elements, count, 0);
  if (got < 0) return errno != EFAULT;
  return (size_t)got == all.iov_len && XXH3_64bits(values, all.iov_len) != sample->hash;
}

/* A loop, because a long chain would overflow the stack. */
static void drop(tess_provenance *provenance) {
  while (provenance && --provenance->references == 0) {
    tess_provenance *base = provenance->base;
    free(provenance->sample);
    free(provenance->restored_view);
    free(provenance);
    provenance = base;
  }
}

static tess_provenance *provenance_of(tess_array *array) {
  if (!array->provenance) {
    array->provenance = TESS_NEW(tess_provenance, 1);
    *array->provenance = (tess_provenance){.references = 1, .array = array};
  }
  return array->provenance;
}

/* A base that was released unchanged can change no more. Without this, a loop of `x = view(x)`
 * would keep a record for every pass. */
static void skip_released_bases(tess_provenance *provenance) {
  tess_provenance *base;
  while ((base = provenance->base) && !base->array && base->writes == provenance->base_writes &&
         !provenance->sample && !base->sample) {
    provenance->base = base->base;
    provenance->base_writes = base->base_writes;
    if (base->derivation > provenance->derivation) provenance->derivation = base->derivation;
    if (base->base) base->base->references++;
    drop(base);
  }
}

tess_array *tess_provenance_link(tess_array *result, tess_array *base, tess_derivation derivation) {
  /* A result that is wrapped lies in the same memory, and so does follow its base. */
  if (!result || result->wrapped) return result;
  tess_provenance_note_write(result->provenance);
  tess_provenance *provenance = provenance_of(result);
  provenance->base = provenance_of(base);
  provenance->base->references++;
  provenance->base_writes = provenance->base->writes;
  provenance->derivation = derivation;
  if (base->wrapped && derivation != TESS_DERIVED_AS_COPY) provenance->sample = take_sample(base);
  skip_released_bases(provenance->base);
  return result;
}

tess_array *tess_provenance_link_by_buffer(tess_array *result, tess_array *base) {
  const bool shares = result && result->buffer == base->buffer;
  return tess_provenance_link(result, base, shares ? TESS_DERIVED_AS_VIEW : TESS_DERIVED_AS_COPY);
}

void tess_provenance_note_write(tess_provenance *provenance) {
  if (!provenance) return;
  provenance->writes++;
  free(TESS_TAKE(provenance->restored_view));
  free(TESS_TAKE(provenance->sample));
  drop(TESS_TAKE(provenance->base));
}

void tess_provenance_note_read(tess_provenance *provenance) {
  if (!provenance || !provenance->restored_view) return;
  TESS_AUTO_FREE char *name = TESS_TAKE(provenance->restored_view);
  if (tess_context_of(provenance->array)->rank != 0) return;
  tess_warn(
      "\"%s\" was restored into a view, and the array that the view was made from is now being "
      "used "
      "with its old values: give the state that array itself, through tess_state_add_with for "
      "another shape or dtype",
      name);
}

void tess_provenance_release(tess_provenance *provenance) {
  if (provenance) provenance->array = NULL;
  drop(provenance);
}

bool tess_provenance_base_has_changed(const tess_provenance *provenance) {
  return provenance->base->writes != provenance->base_writes ||
         (provenance->sample && sample_has_changed(provenance->sample));
}
