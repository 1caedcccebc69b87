/* A job for kill_test.py that does nothing but save, keeping one step. Element i of step s holds
 * i + s. It checks that of what it resumes, and reports on its standard output.
 *   saver FOLDER blocking|background LAST_STEP [STEP_TO_DIE_IN] */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>
#include <unistd.h>

static int64_t step, saving, fatal_step;

static void require(bool holds) {
  if (holds) return;
  printf("failed %s\n", tess_last_error());
  exit(1);
}

/* The last moment at which the new step does not count. */
static tess_status die_if_asked(void *argument) {
  (void)argument;
  if (saving == fatal_step) raise(SIGKILL);
  return TESS_OK;
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  require(ctx && argc >= 4);
  printf("process %d\n", (int)getpid());
  const int64_t last = strtoll(argv[3], NULL, 10);
  fatal_step = argc > 4 ? strtoll(argv[4], NULL, 10) : 0;

  const tess_shape shape = TESS_SHAPE(1001, 700); /* three tiles of the file */
  tess_array *iota = tess_iota(ctx, TESS_I32, shape, tess_sharding_split(ctx, 0));
  tess_array *array = tess_iota(ctx, TESS_I32, shape, tess_sharding_split(ctx, 1));
  int64_t stored_step = 0;
  tess_state *state = tess_state_create(ctx);
  require(tess_state_add(state, "array", array) == TESS_OK);
  require(tess_state_add_integer(state, "step", &stored_step) == TESS_OK);
  tess_manager *manager = tess_manager_open(
      state, argv[1], &step,
      TESS_OPTIONS(tess_manager_options, .keep_last = 1,
                   .background = strcmp(argv[2], "background") == 0,
                   .save = TESS_OPTIONS(tess_save_options, .before_commit = die_if_asked)));
  require(manager);
  double error;
  tess_array *errors = tess_sub(array, tess_add_scalar(iota, (double)step));
  require(tess_item(tess_max(tess_abs(errors), TESS_ALL_AXES), &error) == TESS_OK);
  if (tess_rank(ctx) == 0) {
    printf("%s %" PRId64 "\n", error == 0 && stored_step == step ? "resumed" : "wrong", step);
  }

  while (step < last) {
    const tess_scope scope = tess_scope_open(ctx);
    stored_step = ++step; /* the last save may still be under way, and must not see this */
    require(tess_reshard_into(array, tess_add_scalar(array, 1)) == TESS_OK);
    require(tess_manager_wait(manager) == TESS_OK);
    if (tess_rank(ctx) == 0) printf("durable %" PRId64 "\n", tess_manager_durable_step(manager));
    saving = step;
    require(tess_manager_save(manager, step) == TESS_OK);
    tess_scope_close(scope);
  }
  require(tess_manager_wait(manager) == TESS_OK);
  return tess_finalize(ctx) != TESS_OK;
}
