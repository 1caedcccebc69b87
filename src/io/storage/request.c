/* Converting a request's values. */
#include "io/storage/request.h"

#include "core/status.h"
#include "io/storage/thread_pool.h"

tess_status tess_request_convert(const tess_request *request, int64_t count,
                                 const tess_kernels *kernels, char **converted) {
  *converted = NULL;
  if (request->dtype == request->entry->dtype) return TESS_OK;
  TESS_TRY(tess_thread_pool_scratch(count * tess_dtype_size(request->entry->dtype), converted));
  kernels->convert(NULL, &(tess_convert){.from = request->dtype,
                                         .to = request->entry->dtype,
                                         .shape = TESS_SHAPE(count),
                                         .result = *converted,
                                         .source = {request->data, {1}}});
  return TESS_OK;
}
