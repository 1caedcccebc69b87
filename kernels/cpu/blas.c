/* Loading BLAS, keeping it to the thread that calls it, and giving it its memory. */
#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/memory.h"
#include "core/status.h"

/* OpenBLAS maps a buffer for each thread, of this size on x86-64 and less on Arm. */
enum { BUFFER_BYTES = 129 << 20 };

typedef struct blas_library {
  __typeof__(cblas_sgemm) *sgemm;
  __typeof__(cblas_dgemm) *dgemm;
  /* CBLAS has no such calls, so they are NULL with any library but OpenBLAS. */
  char *(*get_config)(void);
  int (*get_threads)(void);
  void (*set_threads)(int threads);
  void *(*take_buffer)(int position);
  void (*give_buffer)(void *buffer);
} blas_library;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of all below */
static blas_library blas;
static int reserved_threads; /* whose buffers are mapped */
static int running;          /* products */
static int host_threads;     /* the count to put back when none is running */

static void unlock(const int *locked) {
  (void)locked;
  pthread_mutex_unlock(&lock);
}
#define LOCKED __attribute__((cleanup(unlock))) const int locked = pthread_mutex_lock(&lock)

#ifdef TESSERA_BLAS_SONAME

/* A sanitizer or profiler that wraps dlopen hides this library's run path from the loader, and
 * packagers strip a run path that no linked library needs. So the build's file is the last resort.
 */
static void *open_library(int mode) {
  void *opened = dlopen(TESSERA_BLAS_SONAME, mode);
  return opened || access(TESSERA_BLAS_FILE, R_OK) != 0 ? opened : dlopen(TESSERA_BLAS_FILE, mode);
}

/* As it loads, OpenBLAS starts a thread for each core unless this variable says otherwise. */
static void *open_without_threads(void) {
  static const char VARIABLE[] = "OPENBLAS_NUM_THREADS";
  const char *given = getenv(VARIABLE);
  TESS_AUTO_FREE char *before = given ? tess_format("%s", given) : NULL;
  setenv(VARIABLE, "1", 1);
  void *opened = open_library(RTLD_LAZY | RTLD_LOCAL);
  if (before) {
    setenv(VARIABLE, before, 1);
  } else {
    unsetenv(VARIABLE);
  }
  return opened;
}

static void *library;
#define FIND(entry, name) (*(void **)&blas.entry = dlsym(library, #name))

static tess_status find_products(void) {
  library = open_library(RTLD_LAZY | RTLD_NOLOAD);
  if (!library) library = open_without_threads();
  if (!library || !FIND(dgemm, cblas_dgemm) || !FIND(sgemm, cblas_sgemm)) {
    const char *cause = dlerror();
    if (strstr(cause, "failed to map") || strstr(cause, "cannot map")) {
      return tess_fail(TESS_ERROR_MEMORY, "out of host memory for BLAS: %s", cause);
    }
    return tess_fail(TESS_ERROR_UNSUPPORTED, "cannot load BLAS: %s", cause);
  }
  return TESS_OK;
}

#else

/* A static BLAS is part of this library, whose calls to it are bound when it is linked. */
__attribute__((weak)) char *openblas_get_config(void);
__attribute__((weak)) int openblas_get_num_threads(void);
__attribute__((weak)) void openblas_set_num_threads(int threads);
__attribute__((weak)) void *blas_memory_alloc(int position);
__attribute__((weak)) void blas_memory_free(void *buffer);

#define FIND(entry, name) (blas.entry = (name))

static tess_status find_products(void) {
  FIND(dgemm, cblas_dgemm);
  FIND(sgemm, cblas_sgemm);
  return TESS_OK;
}

#endif

static tess_status load(void) {
  if (blas.sgemm) return TESS_OK;
  TESS_TRY(find_products());
  FIND(get_config, openblas_get_config);
  FIND(get_threads, openblas_get_num_threads);
  FIND(set_threads, openblas_set_num_threads);
  FIND(take_buffer, blas_memory_alloc);
  FIND(give_buffer, blas_memory_free);
  return TESS_OK;
}

static bool could_map(size_t bytes) {
  void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room != MAP_FAILED) munmap(room, bytes);
  return room != MAP_FAILED;
}

static tess_status lack_room(int threads) {
  return tess_fail(TESS_ERROR_MEMORY,
                   "out of host memory: BLAS needs %d MiB of address space for each thread, and "
                   "is to run on %d (see `ulimit -v` and TESSERA_THREADS)",
                   BUFFER_BYTES >> 20, threads);
}

/* OpenBLAS tries for ever to map a buffer that does not fit. So each is mapped here, after a trial.
 * OpenBLAS keeps those that are given back, and each product takes one. */
static tess_status reserve_buffers(int threads) {
  if (threads <= reserved_threads || !blas.take_buffer) return TESS_OK;
  TESS_AUTO_FREE void **taken = TESS_NEW(void *, threads);
  int found = 0;
  while (found < threads && (found < reserved_threads || could_map(BUFFER_BYTES))) {
    taken[found++] = blas.take_buffer(0);
  }
  for (int i = 0; i < found; i++) blas.give_buffer(taken[i]);
  if (found < threads) return lack_room(threads);
  reserved_threads = threads;
  return TESS_OK;
}

/* OpenBLAS names the threads that it has buffers for, unless it was built for one, and then it may
 * have no locks. Another BLAS has threads of its own. */
static int usable_threads(int threads) {
  static const char KEY[] = "MAX_THREADS=";
  const char *limit = blas.get_config ? strstr(blas.get_config(), KEY) : NULL;
  const long most = limit ? strtol(limit + strlen(KEY), NULL, 10) : 1;
  return threads < most ? threads : (int)most;
}

/* One thread's buffer waits for the first product, which a job may never make. Newer releases of
 * OpenBLAS map one as they load, and end the process if it does not fit. */
tess_status tess_blas_load(int threads) {
  LOCKED;
  if (threads > 1 && !blas.sgemm && !could_map(BUFFER_BYTES)) return lack_room(threads);
  TESS_TRY(load());
  return threads > 1 ? reserve_buffers(usable_threads(threads)) : TESS_OK;
}

const char *tess_cpu_blas_version(void) {
  LOCKED;
  return load() == TESS_OK && blas.get_config ? blas.get_config() : "CBLAS";
}

static tess_status prepare(int *threads) {
  LOCKED;
  TESS_TRY(load());
  if (*threads > 1) *threads = usable_threads(*threads);
  return reserve_buffers(*threads);
}

int tess_blas_prepare(int threads) {
  const tess_status status = prepare(&threads);
  if (status != TESS_OK) tess_fatal(status, "%s", tess_failure_message());
  return threads;
}

/* Under OpenMP each thread has a count of its own, so every product sets it. */
static void begin_product(void) {
  LOCKED;
  if (!blas.set_threads) return;
  if (running++ == 0) host_threads = blas.get_threads();
  blas.set_threads(1);
}

static void end_product(void) {
  LOCKED;
  if (blas.set_threads && --running == 0) blas.set_threads(host_threads);
}

void tess_blas_multiply(const tess_blas_product *p) {
  begin_product();
  const enum CBLAS_TRANSPOSE a = p->a_by_rows ? CblasNoTrans : CblasTrans;
  const enum CBLAS_TRANSPOSE b = p->b_by_rows ? CblasNoTrans : CblasTrans;
  if (p->dtype == TESS_F32) {
    blas.sgemm(CblasRowMajor, a, b, p->m, p->n, p->k, 1, p->a, p->a_step, p->b, p->b_step, p->adds,
               p->c, p->c_step);
  } else {
    blas.dgemm(CblasRowMajor, a, b, p->m, p->n, p->k, 1, p->a, p->a_step, p->b, p->b_step, p->adds,
               p->c, p->c_step);
  }
  end_product();
}
