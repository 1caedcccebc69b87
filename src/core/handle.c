/* Reference counts. */
#include "core/handle.h"

void tess_drop(const void *object) {
  tess_handle *handle = (tess_handle *)object;
  if (handle && --handle->references == 0) handle->destroy(handle);
}
