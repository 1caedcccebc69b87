/* What the checkpoint suites share: a scratch folder, arrays of known bytes, and harm to files. */
#ifndef TESS_TESTS_IO_FILES_H
#define TESS_TESTS_IO_FILES_H

#include "harness/suite.h"

enum { MIB = 1 << 20 };

/* A path in a folder that all ranks share, and that goes at the exit. The first call is collective.
 * The text lasts for the next few calls. */
const char *path_of(const char *name);

/* Collective. How many names in that folder match a shell pattern. */
int count_files(const char *pattern);

/* Collective. Skips the test if that folder's file system cannot bypass the page cache. */
void need_uncached_files(void);

/* Collective. An array whose bytes follow from the seed, and a check that one has just those. */
tess_array *patterned(tess_dtype dtype, tess_shape shape, uint64_t seed,
                      const tess_sharding *sharding);
void assert_patterned(tess_array *array, uint64_t seed);
/* Local. Those bytes. The caller frees them. */
void *pattern_of(tess_dtype dtype, int64_t count, uint64_t seed);

/* state_of("a", a, "b", b, NULL) */
tess_state *state_of(const char *name, ...) __attribute__((sentinel));

/* Collective. */
tess_file_report report_of(const char *path);
int64_t offset_of(const char *path, const char *name);

/* Collective: the first rank does it, between barriers. */
void flip_bit(const char *path, int64_t offset, int bit);
void cut_file(const char *path, int64_t bytes);
void write_file(const char *path, const void *data, int64_t bytes);

/* Local. The caller frees the bytes. */
char *read_file(const char *path, int64_t *bytes);

/* Makes `ctx`, `rank` and `ranks` those of the first `count` ranks, and says whether this is one.
 * Every rank then calls the second. */
bool shrink_job(int count);
void regrow_job(void);

/* Local. What this rank writes to standard error between the two calls. It lasts until the next. */
void capture_warnings(void);
const char *captured_warnings(void);

/* The call fails with that status, and with the words in its message. */
#define assert_fails(call, status, words)                                 \
  do {                                                                    \
    const tess_status got = (call);                                       \
    assert_refused(got != TESS_OK, words);                                \
    CHECK(got == (status), "status %d with: %s", got, tess_last_error()); \
  } while (0)

#endif
