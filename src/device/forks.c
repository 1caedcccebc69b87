/* The process's writable shared mappings, and the handlers that fork runs for them. */
#include "device/forks.h"

#include <pthread.h>
#include <search.h>
#include <sys/mman.h>

#include "core/memory.h"
#include "core/status.h"

typedef struct mapping {
  tess_segment segment;
  int file;
} mapping;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *mappings; /* a tree by address */
static bool is_child;

static void take_lock(void) { pthread_mutex_lock(&lock); }

static void give_lock(void) { pthread_mutex_unlock(&lock); }

static int compare(const void *a, const void *b) {
  const uintptr_t first = (uintptr_t)((const mapping *)a)->segment.data;
  const uintptr_t second = (uintptr_t)((const mapping *)b)->segment.data;
  return (first > second) - (first < second);
}

/* Where the system promises no memory that it lacks, the child may have to do with reading. */
static void make_private(const void *node, VISIT visit, int depth) {
  (void)depth;
  if (visit != postorder && visit != leaf) return;
  const mapping *each = *(mapping *const *)node;
  const tess_segment *segment = &each->segment;
  const int flags = MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE;
  const int protections[] = {PROT_READ | PROT_WRITE, PROT_READ};
  for (int i = 0; i < TESS_COUNT(protections); i++) {
    if (mmap(segment->data, (size_t)segment->bytes, protections[i], flags, each->file,
             segment->file_offset) != MAP_FAILED) {
      return;
    }
  }
  mprotect(segment->data, (size_t)segment->bytes, PROT_READ);
}

/* A grandchild inherits private mappings, whose written pages it must keep. */
static void enter_child(void) {
  if (!is_child) twalk(mappings, make_private);
  is_child = is_child || mappings;
  give_lock();
}

static void watch_forks(void) {
  if (pthread_atfork(take_lock, give_lock, enter_child) == 0) return;
  tess_fatal(TESS_ERROR_MEMORY, "out of host memory for the handlers of fork");
}

void tess_forks_protect(const tess_segment *segment, int file) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  mapping *added = tess_duplicate(&(mapping){*segment, file}, 1, sizeof *added);
  take_lock();
  const bool listed = tsearch(added, &mappings, compare) != NULL;
  give_lock();
  if (!listed) tess_fatal(TESS_ERROR_MEMORY, "out of host memory for the list of segments");
}

void tess_forks_forget(const tess_segment *segment) {
  const mapping key = {*segment};
  take_lock();
  mapping **found = tfind(&key, &mappings, compare);
  mapping *removed = found ? *found : NULL;
  if (removed) tdelete(&key, &mappings, compare);
  give_lock();
  free(removed);
}

bool tess_is_forked_child(void) { return is_child; }
