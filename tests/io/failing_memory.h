/* Stands between the whole program and malloc and its kin, mmap, memfd_create and pthread_create,
 * and fails one call when told to; after an mmap, the later ones too. Calls that MPI makes are
 * never failed: it does not survive them.
 */
#ifndef TESS_TESTS_IO_FAILING_MEMORY_H
#define TESS_TESTS_IO_FAILING_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct allocation {
  uint64_t site; /* a hash of its three innermost callers in this program, alike in every run */
  const char *call;
  bool by_hdf5;
  uintptr_t callers[3]; /* as offsets in the program, for addr2line */
} allocation;

/* Until it has chosen one to fail, `chooses` is asked of each allocation, in any thread but one at
 * a time. It must not allocate. */
void memory_fail(bool (*chooses)(const allocation *next));

/* Calls that off, and says whether it had struck. */
bool memory_mend(void);

/* For a handler of a signal or of exit. Whether HDF5's code led to it, and not the program's. */
bool memory_ended_in_hdf5(void);

/* False under AddressSanitizer, which has to stand there itself. */
bool memory_can_fail(void);

#endif
