/* One rank's part in a save of 10 TiB in 2,000 arrays on 16,384 ranks.
 *   build/bench/bin/bench_checkpoint_schedule FOLDER
 *
 * The rank is real and the others are imagined: its link sends nothing, and leaves what it receives
 * as it was. That suits a rank with an odd number, which is a leaf of the link's trees, and so
 * takes its own values for the ranks' agreement.
 *
 * The times are the calling thread's CPU time in tess_save_begin, which does all that a save does
 * before its data moves. The memory is what that call adds to the resident set, at its peak. The
 * first save runs to its end, and writes this rank's 640 MiB into a file in FOLDER. */
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>
#include <time.h>
#include <unistd.h>

enum { RANKS = 16384, RANK = 5461, ARRAYS = 2000, ROWS = 81920, COLUMNS = 16384 };

static const struct {
  const char *name, *sharding;
  int shapes; /* the arrays that differ; a rank's replicas of 2,000 would not fit its memory */
} cases[] = {{"rows", "named(r=-1; r)", 1},
             {"rows, 2,000 shapes", "named(r=-1; r)", ARRAYS},
             {"data x model, 40 shapes", "named(data=-1,model=8; data,model)", 40},
             {"8 replicas of rows, 40 shapes", "named(data=8,model=-1; model)", 40},
             {"4 replicas of rows, 40 shapes", "named(data=4,model=-1; model)", 40},
             {"2,048 replicas of columns", "named(data=-1,model=8; _,model)", 1},
             {"model x data", "named(data=-1,model=8; model,data)", 1}};

static int64_t received_bytes;

static void require(bool holds) {
  if (holds) return;
  fprintf(stderr, "%s\n", tess_last_error());
  exit(1);
}

/* Every rank gives the words that this one does, but for its own number and the hashes of its
 * names. */
static tess_status all_gather(const void *mine, void *all, int64_t bytes, void *argument) {
  (void)argument;
  for (int rank = 0; rank < RANKS; rank++) memcpy((char *)all + rank * bytes, mine, bytes);
  uint64_t *words = all;
  for (int64_t i = 0; bytes % 8 == 0 && i < RANKS * bytes / 8; i++) {
    if (words[i] == RANK || words[i] >> 48) words[i] += i * 8 / bytes - RANK;
  }
  received_bytes += (RANKS - 1) * bytes;
  return TESS_OK;
}

static tess_status exchange(const tess_link_message *sends, int64_t send_count,
                            const tess_link_message *receives, int64_t receive_count,
                            void *argument) {
  (void)sends, (void)send_count, (void)argument;
  for (int64_t i = 0; i < receive_count; i++) received_bytes += receives[i].bytes;
  return TESS_OK;
}

static double cpu_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

/* The most memory that has been resident since the last call. */
static double peak_mebibytes(void) {
  char line[256];
  double peak = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) {
    if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
      peak = strtod(line + strlen("VmHWM:"), NULL);
  }
  if (status) fclose(status);
  malloc_trim(0);
  FILE *reset = fopen("/proc/self/clear_refs", "w");
  require(reset && fputs("5", reset) >= 0 && fclose(reset) == 0);
  return peak / 1024;
}

/* Arrays of 5 GiB on average, from a quarter of that to seven quarters. */
static tess_state *make_state(tess_context *ctx, const char *sharding, int shapes) {
  static tess_array *arrays[ARRAYS];
  tess_state *state = tess_state_create(ctx);
  for (int i = 0; i < ARRAYS; i++) {
    const int64_t spread = 2 * (i * 7 % shapes) + 1 - shapes;
    const tess_shape shape =
        TESS_SHAPE(ROWS + spread * (3 * ROWS / 4) / shapes, COLUMNS + spread % 5 * 8);
    if (i < shapes)
      arrays[i] = tess_zeros(ctx, TESS_F32, shape, tess_sharding_parse(ctx, sharding));
    char name[32];
    snprintf(name, sizeof name, "layers/%d/weight", i);
    require(tess_state_add(state, name, arrays[i % shapes]) == TESS_OK);
  }
  return state;
}

static double begin_save(tess_state *state, const char *path) {
  const double start = cpu_milliseconds();
  require(tess_save_begin(state, path, NULL) == TESS_OK);
  return cpu_milliseconds() - start;
}

static int64_t data_received(tess_context *ctx) {
  tess_counters counters = {.size = sizeof counters};
  require(tess_read_counters(ctx, &counters) == TESS_OK);
  return counters.received_bytes;
}

static void measure(tess_context *ctx, const char *path, int index) {
  const tess_scope scope = tess_scope_open(ctx);
  tess_state *state = make_state(ctx, cases[index].sharding, cases[index].shapes);
  const int64_t before = received_bytes - data_received(ctx);
  peak_mebibytes();
  const double resident = peak_mebibytes();
  const double first = begin_save(state, path);
  const double memory = peak_mebibytes() - resident;
  require(tess_save_wait(state) == TESS_OK);
  const int64_t received = received_bytes - data_received(ctx) - before;
  printf("%-30s %8.0f ms %6.1f MiB %8.1f ms %8.2f MiB\n", cases[index].name, first, memory,
         begin_save(state, path), (double)received / 0x1p20);
  tess_scope_close(scope);
}

int main(int argc, char **argv) {
  if (argc != 2) require(!tess_fail(TESS_ERROR_ARGUMENT, "usage: %s FOLDER", argv[0]));
  const tess_link link = {sizeof link, RANK, RANKS, all_gather, exchange};
  tess_context *ctx =
      tess_init_link(&link, TESS_OPTIONS(tess_init_options, .device = "cpu", .transport = "link"));
  require(ctx);
  /* The first rank would have created this file. */
  char path[PATH_MAX];
  char partial[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/bench_checkpoint_schedule.h5", argv[1]);
  snprintf(partial, sizeof partial, "%s.00000000.partial", path);
  printf("%-30s %11s %10s %11s %12s\n", "", "first save", "memory", "next save", "not data");
  for (int i = 0; i < (int)(sizeof cases / sizeof *cases); i++) {
    FILE *file = fopen(partial, "w");
    if (!file || fclose(file) != 0) require(!tess_fail(TESS_ERROR_IO, "cannot create %s", partial));
    measure(ctx, path, i);
    unlink(partial);
  }
  return tess_finalize(ctx) != TESS_OK;
}
