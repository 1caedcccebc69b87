/* For the Python tests: loads every array of a file into sharded memory, and saves them all again.
 *
 *   test_formats_copy [IN DTYPE NDIM OUT FORMAT]...
 *
 * DTYPE and NDIM matter to bincode alone. */
#include <stdlib.h>
#include <tessera/tessera.h>

static tess_sharding *sharding_for(tess_context *ctx, tess_shape shape, int turn) {
  const int choice = turn % (shape.ndim + 2);
  if (choice < shape.ndim) return tess_sharding_split(ctx, shape.ndim - 1 - choice);
  if (choice == shape.ndim) return tess_sharding_replicated(ctx);
  return tess_sharding_single(ctx, tess_rank_count(ctx) - 1);
}

static tess_status copy(tess_context *ctx, char **job) {
  static int turn;
  tess_file *file =
      tess_file_open(ctx, job[0],
                     TESS_OPTIONS(tess_file_options, .dtype = tess_dtype_parse(job[1]),
                                  .ndim = strtol(job[2], NULL, 10)));
  tess_file_report report = {.size = sizeof report};
  tess_status status = tess_file_read_report(file, &report);
  tess_state *state = tess_state_create(ctx);
  for (int64_t i = 0; status == TESS_OK && i < report.tensors; i++) {
    tess_file_entry entry = {.size = sizeof entry};
    tess_file_read_entry(file, i, &entry);
    tess_array *array = tess_file_load(file, entry.name, sharding_for(ctx, entry.shape, turn++));
    status = tess_state_add(state, entry.name, array);
  }
  if (status != TESS_OK) return status;
  return tess_save(state, job[3], TESS_OPTIONS(tess_save_options, .format = job[4]));
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  tess_status status = tess_status_of(ctx);
  for (int i = 1; status == TESS_OK && i + 5 <= argc; i += 5) {
    const tess_scope scope = tess_scope_open(ctx);
    status = copy(ctx, argv + i);
    tess_scope_close(scope);
  }
  if (status != TESS_OK) fprintf(stderr, "%s\n", tess_last_error());
  return tess_finalize(ctx) != TESS_OK || status != TESS_OK;
}
