#include "manager/local_fixture.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

job j;
char warnings[8192];
static int saved_stderr = -1;
static FILE *captured;

static void capture_warnings(void) {
  captured = tmpfile();
  saved_stderr = dup(STDERR_FILENO);
  dup2(fileno(captured), STDERR_FILENO);
}

static void collect_warnings(void) {
  dup2(saved_stderr, STDERR_FILENO);
  close(saved_stderr);
  const ssize_t got = pread(fileno(captured), warnings, sizeof warnings - 1, 0);
  warnings[got > 0 ? got : 0] = '\0';
  fclose(captured);
}

void barrier(void) { total_over_ranks(0); }

void end_job(void) {
  if (j.ctx) assert_ok(tess_finalize(j.ctx));
  j = (job){0};
  barrier();
}

void begin_test(void) {
  if (ranks < 3) skip();
  end_job();
  new_folder();
}

void join(const char *nodes) {
  end_job();
  const char node[] = {rank < (int)strlen(nodes) ? nodes[rank] : '-', '\0'};
  setenv("TESSERA_NODE", node, 1);
  j.ctx = open_first_ranks((int)strlen(nodes));
  snprintf(j.folder, sizeof j.folder, "%s", in_folder(node));
}

void open_manager(const char *nodes, int axis, tess_manager_options options) {
  join(nodes);
  if (!j.ctx) return;
  const tess_sharding *sharding =
      axis < 0 ? tess_sharding_replicated(j.ctx) : tess_sharding_split(j.ctx, axis);
  j.array = tess_iota(j.ctx, TESS_I32, TESS_SHAPE(ROWS, COLUMNS), sharding);
  j.state = tess_state_create(j.ctx);
  assert_ok(tess_state_add(j.state, "array", j.array));
  assert_ok(tess_state_add_integer(j.state, "value", &j.value));
  if (!options.local_folder) options.local_folder = j.folder;
  capture_warnings();
  j.manager = tess_manager_open(j.state, in_folder("run"), &j.step, &options);
  collect_warnings();
}

void assert_holds(tess_array *array, int64_t value) {
  tess_array *iota =
      tess_iota(j.ctx, TESS_I32, TESS_SHAPE(ROWS, COLUMNS), tess_sharding_split(j.ctx, 0));
  tess_array *differences = tess_sub(array, iota);
  assert_close(item_of(tess_min(differences, TESS_ALL_AXES)), (double)value, 0);
  assert_close(item_of(tess_max(differences, TESS_ALL_AXES)), (double)value, 0);
}

void resume_with(const char *nodes, int axis, int64_t step, int64_t value,
                 tess_manager_options options) {
  open_manager(nodes, axis, options);
  if (j.ctx) {
    assert_made(j.manager);
    assert_int_equal(j.step, step);
    assert_int_equal(j.value, value);
    assert_holds(j.array, value);
  }
  barrier();
}

void resume(const char *nodes, int64_t step) { resume_with(nodes, 0, step, step, OPTIONS()); }

void go_to(int64_t step, int64_t value) {
  assert_ok(tess_reshard_into(j.array, tess_add_scalar(j.array, (double)(value - j.value))));
  j.step = step;
  j.value = value;
}

void save_local_as(int64_t step, int64_t value) {
  if (j.ctx) {
    go_to(step, value);
    capture_warnings();
    const tess_status status = tess_manager_save_local(j.manager, j.state, step);
    collect_warnings();
    assert_ok(status);
  }
  barrier();
}

void save_local(int64_t step) { save_local_as(step, step); }

void save_shared(int64_t step) {
  if (j.ctx) {
    go_to(step, step);
    assert_ok(tess_manager_save(j.manager, step));
  }
  barrier();
}

int64_t each_file(const char *pattern, void (*act)(const char *path)) {
  barrier();
  glob_t found = {0};
  if (rank == 0) glob(in_folder(pattern), 0, NULL, &found);
  for (size_t i = 0; act && i < found.gl_pathc; i++) act(found.gl_pathv[i]);
  const int64_t count = (int64_t)found.gl_pathc;
  globfree(&found);
  return total_over_ranks(count);
}

void remove_file(const char *path) { assert_int_equal(remove(path), 0); }

void lose(char node) {
  assert_true(each_file((char[]){node, '/', '*', '/', '*', '\0'}, remove_file) > 0);
  each_file((char[]){node, '/', '*', '\0'}, remove_file);
}

void move(const char *from, const char *to) {
  barrier();
  if (rank == 0) assert_int_equal(rename(in_folder(from), in_folder(to)), 0);
  barrier();
}

off_t flipped_byte;

void flip(const char *path) {
  const int file = open(path, O_RDWR);
  const off_t at = flipped_byte < 0 ? lseek(file, flipped_byte, SEEK_END) : flipped_byte;
  char byte = 0;
  assert_int_equal(pread(file, &byte, 1, at), 1);
  byte ^= 4;
  assert_int_equal(pwrite(file, &byte, 1, at), 1);
  close(file);
}

tess_status note_step(const tess_local_step *step, void *argument) {
  char *text = argument;
  snprintf(text + strlen(text), 32, "%" PRId64 "%s x%" PRId64 " ", step->step,
           step->abandoned ? " abandoned" : "", step->copies);
  return TESS_OK;
}

void assert_steps(const char *nodes, const char *expected) {
  join(nodes);
  if (!j.ctx) return;
  char found[256] = "";
  assert_ok(tess_local_steps_visit(j.ctx, in_folder("run"), j.folder, note_step, found));
  assert_string_equal(found, expected);
}
