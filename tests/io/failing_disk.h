/* Stands between the whole program and the system's file calls, and fails one when told to. Locks
 * always fail, as on a file system that has none. */
#ifndef TESS_TESTS_IO_FAILING_DISK_H
#define TESS_TESTS_IO_FAILING_DISK_H

#include <stdbool.h>
#include <stdint.h>

typedef enum disk_call {
  DISK_WRITE,
  DISK_FSYNC,
  DISK_RENAME,
  DISK_RESIZE,
  DISK_READ,
  DISK_MPIO_WRITE, /* it claims success, and writes nothing */
  DISK_CALLS
} disk_call;

/* After `passes` more of that call on this rank, one fails with the errno. */
void disk_fail(disk_call call, int passes, int error);

/* For a stand-in: counts one such call, and says whether it is the one to fail. */
bool disk_strikes(disk_call call);

/* Calls that off, and says whether it had struck. */
bool disk_mend(void);

/* While set, reads and writes are interrupted and cut short. */
void disk_stutter(bool stutters);

/* Fails calls that bypass the cache, as a disk with longer blocks does. Gives how many so far. */
int disk_refuse_uncached(bool refuses);

/* How many writes so far were to a file that is open for reading too. */
int disk_readable_writes(void);

/* How many bytes have been read at an offset so far. */
int64_t disk_bytes_read(void);

/* A letter for each call since the last time, with repeats dropped: w(rite), f(sync of a file),
 * r(ename), and d for the fsync of a folder. */
const char *disk_history(void);

#endif
