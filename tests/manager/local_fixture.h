/* A job for tests of the node-local tier. Each test makes contexts of its own, on some of the ranks
 * and with nodes that it names by letters. A node's folder has that letter. Element i of an array
 * at step s holds i + s + `fork`, where `fork` tells two histories apart. */
#ifndef TESS_TESTS_MANAGER_LOCAL_FIXTURE_H
#define TESS_TESTS_MANAGER_LOCAL_FIXTURE_H

#include <string.h>
#include <sys/types.h>

#include "harness/test_folder.h"

#define OPTIONS(...) ((tess_manager_options){sizeof(tess_manager_options), __VA_ARGS__})

enum { ROWS = 1201, COLUMNS = 700, PATH_BYTES = 1024 }; /* four chunks */

/* On the ranks that it does not have, all but `step` is zero. */
typedef struct job {
  tess_context *ctx;
  tess_array *array;
  tess_state *state;
  tess_manager *manager;
  int64_t step, value; /* the value is step + fork, and is saved too */
  char folder[PATH_BYTES];
} job;

extern job j;
extern char warnings[8192]; /* what the last opening or local save wrote to standard error */
extern off_t flipped_byte;  /* the place that `flip` damages; from the end if it is negative */

#define assert_warned(words) \
  CHECK(rank != 0 || strstr(warnings, words), "no \"%s\" in \"%s\"", words, warnings)
#define assert_silent() CHECK(*warnings == '\0', "it said \"%s\"", warnings)

void barrier(void);
void end_job(void);
void begin_test(void);

/* `nodes` has a letter for each rank. */
void join(const char *nodes);

void open_manager(const char *nodes, int axis, tess_manager_options options);
void assert_holds(tess_array *array, int64_t value);
void resume_with(const char *nodes, int axis, int64_t step, int64_t value,
                 tess_manager_options options);
void resume(const char *nodes, int64_t step);
void go_to(int64_t step, int64_t value);
void save_local_as(int64_t step, int64_t value);
void save_local(int64_t step);
void save_shared(int64_t step);

/* Calls `act` on the first rank with each path that fits, and gives their number. */
int64_t each_file(const char *pattern, void (*act)(const char *path));

void remove_file(const char *path);
void lose(char node);
void move(const char *from, const char *to);
void flip(const char *path);
tess_status note_step(const tess_local_step *step, void *argument);
void assert_steps(const char *nodes, const char *expected);

#endif
