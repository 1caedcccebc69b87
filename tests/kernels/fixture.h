/* All that the kernel tests and benchmarks know of a back end. Each back end links its own
 * definitions with the same sources. The host never touches what fixture_allocate gives. */
#ifndef TESS_TESTS_KERNELS_FIXTURE_H
#define TESS_TESTS_KERNELS_FIXTURE_H

#include "kernels/table.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kernel_fixture {
  const char *name;
  const tess_kernels *kernels;
  tess_queue *queue; /* with a workspace */
  bool is_emulated;  /* so slow that the few cases of many megabytes are skipped */
} kernel_fixture;

/* NULL, after printing why, if this machine cannot run the back end. */
const kernel_fixture *fixture_open(void);
void fixture_close(void);

/* At least one byte, aligned to 256. Releasing waits for the queue. */
void *fixture_allocate(int64_t bytes);
void fixture_release(void *memory);

/* These come after all that the queue has been given, and are complete when they return. */
void fixture_upload(void *device, const void *host, int64_t bytes);
void fixture_download(void *host, const void *device, int64_t bytes);
void fixture_wait(void);

#ifdef __cplusplus
}
#endif

#endif
