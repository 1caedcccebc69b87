/* The program's own definitions of the calls take the place of the C library's. The library under
 * test is linked statically, so its frames are those that lie in the program. */
#include "io/failing_memory.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define SANITIZED
#endif
#elif defined(__SANITIZE_ADDRESS__)
#define SANITIZED
#endif

static bool (*_Atomic chooser)(const allocation *next);
static _Atomic bool struck;
static _Thread_local bool mappings_fail; /* or the pool's second try would hide the first failure */

void memory_fail(bool (*chooses)(const allocation *next)) {
  void *frame;
  backtrace(&frame, 1); /* its first call loads a library */
  struck = false;
  chooser = chooses;
}

bool memory_mend(void) {
  chooser = NULL;
  mappings_fail = false;
  return struck;
}

enum { MOST_FRAMES = 64 };

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern char __executable_start[], etext[];

static bool in_program(const void *frame) {
  return (uintptr_t)frame >= (uintptr_t)__executable_start && (uintptr_t)frame < (uintptr_t)etext;
}

/* dladdr is slow, and the same few frames are met again and again. */
static const char *library_of(const void *frame) {
  enum { SLOTS = 4093 };
  static struct {
    const void *frame;
    const char *library;
  } known[SLOTS];
  const size_t slot = (uintptr_t)frame % SLOTS;
  if (known[slot].frame != frame) {
    Dl_info found;
    known[slot].library = dladdr(frame, &found) && found.dli_fname ? found.dli_fname : "";
    known[slot].frame = frame;
  }
  return known[slot].library;
}

bool memory_ended_in_hdf5(void) {
  void *frames[MOST_FRAMES];
  const int count = backtrace(frames, MOST_FRAMES);
  int at = 0;
  while (at < count && in_program(frames[at])) at++; /* the handler's own */
  while (at < count && !in_program(frames[at])) {
    if (strstr(library_of(frames[at++]), "libhdf5")) return true;
  }
  return false;
}

#ifdef SANITIZED
bool memory_can_fail(void) { return false; }
#else
bool memory_can_fail(void) { return true; }

#define INTERPOSED __attribute__((visibility("default")))
#define FAILS() fails(__func__, __builtin_return_address(0))

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* False for an allocation that is not to be failed. */
static bool describe(const void *caller, allocation *next) {
  enum { CALLERS = sizeof next->callers / sizeof *next->callers };
  void *frames[MOST_FRAMES];
  const int count = backtrace(frames, MOST_FRAMES);
  int at = 0;
  while (at < count && frames[at] != caller) at++;
  for (; at < count && !in_program(frames[at]); at++) {
    const char *library = library_of(frames[at]);
    if (strstr(library, "libmpi") || strstr(library, "libopen-")) return false;
    next->by_hdf5 |= strstr(library, "libhdf5") != NULL;
  }
  int found = 0;
  for (; at < count && found < CALLERS; at++) {
    if (!in_program(frames[at])) continue;
    next->callers[found] = (uintptr_t)frames[at] - (uintptr_t)__executable_start;
    next->site = (next->site + next->callers[found++]) * UINT64_C(0x9e3779b97f4a7c15);
  }
  return found > 0;
}

static bool fails(const char *call, const void *caller) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static _Thread_local bool deciding;
  if (!chooser || deciding) return false;
  deciding = true;
  allocation next = {.call = call};
  pthread_mutex_lock(&lock);
  bool (*chooses)(const allocation *) = chooser;
  const bool now = chooses && describe(caller, &next) && chooses(&next);
  if (now) {
    struck = true;
    chooser = NULL;
  }
  pthread_mutex_unlock(&lock);
  deciding = false;
  if (now) errno = ENOMEM;
  return now;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
INTERPOSED void *malloc(size_t bytes) { return FAILS() ? NULL : __libc_malloc(bytes); }

INTERPOSED void *calloc(size_t count, size_t size) {
  return FAILS() ? NULL : __libc_calloc(count, size);
}

INTERPOSED void *realloc(void *memory, size_t bytes) {
  return bytes > 0 && FAILS() ? NULL : __libc_realloc(memory, bytes);
}

INTERPOSED void *aligned_alloc(size_t alignment, size_t bytes) {
  return FAILS() ? NULL : __libc_memalign(alignment, bytes);
}

INTERPOSED int posix_memalign(void **memory, size_t alignment, size_t bytes) {
  *memory = FAILS() ? NULL : __libc_memalign(alignment, bytes);
  return *memory ? 0 : ENOMEM;
}

INTERPOSED void *mmap(void *address, size_t bytes, int protection, int flags, int file,
                      off_t offset) {
  mappings_fail |= FAILS();
  if (mappings_fail) return errno = ENOMEM, MAP_FAILED;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  return (void *)syscall(SYS_mmap, address, bytes, protection, flags, file, offset);
}

INTERPOSED int memfd_create(const char *name, unsigned flags) {
  return FAILS() ? -1 : (int)syscall(SYS_memfd_create, name, flags);
}

INTERPOSED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                              void *(*run)(void *), void *argument) {
  if (FAILS()) return EAGAIN;
  __typeof__(&pthread_create) create = dlsym(RTLD_NEXT, "pthread_create");
  return create(thread, attributes, run, argument);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#endif
