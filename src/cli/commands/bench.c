/* `tessera bench`: the speed of moves and checkpoints on this allocation. */
#include <string.h>

#include "bench/cases.h"
#include "command.h"

/* The baselines' counts and displacements are ints. */
static const int64_t MOST_MOVE_BYTES = INT64_C(1) << 30;
static const int64_t MOST_BYTES = INT64_C(1) << 44;

static const struct {
  const char *name, *family;
  bench_case *run;
} cases[] = {{"rows-to-columns", "moves", bench_rows_to_columns},
             {"uneven", "moves", bench_uneven},
             {"all-gather", "moves", bench_all_gather},
             {"reduce-scatter", "moves", bench_reduce_scatter},
             {"all-reduce", "moves", bench_all_reduce},
             {"transpose", "moves", bench_transpose},
             {"save-rows", "checkpoints", bench_save_rows},
             {"save-columns", "checkpoints", bench_save_columns},
             {"restore-rows", "checkpoints", bench_restore_rows},
             {"restore-columns", "checkpoints", bench_restore_columns},
             {"background-save", "checkpoints", bench_background_save}};
enum { CASE_COUNT = sizeof cases / sizeof *cases };

typedef struct flags {
  bench_session session;
  uint32_t chosen; /* a bit for each case */
  int64_t least_bytes, most_bytes;
} flags;

static bool is_move(int index) { return strcmp(cases[index].family, "moves") == 0; }

static void choose(struct argp_state *state, const char *name) {
  uint32_t found = 0;
  for (int i = 0; i < CASE_COUNT; i++) {
    if (!strcmp(name, cases[i].name) || !strcmp(name, cases[i].family)) found |= 1U << i;
  }
  char escaped[256];
  if (!found) argp_error(state, "there is no case %s", tess_escape(escaped, sizeof escaped, name));
  ((flags *)state->input)->chosen |= found;
}

static void check_flags(struct argp_state *state, flags *given) {
  if (!given->chosen) given->chosen = (1U << CASE_COUNT) - 1;
  if (given->least_bytes > given->most_bytes) argp_error(state, "--least is more than --most");
  for (int i = 0; i < CASE_COUNT && given->most_bytes > MOST_MOVE_BYTES; i++) {
    if (given->chosen >> i & 1 && is_move(i)) argp_error(state, "moves are timed up to 1 GiB");
  }
}

static error_t read_flag(int key, char *text, struct argp_state *state) {
  flags *given = state->input;
  switch (key) {
    case 'l': given->least_bytes = cli_integer(state, "--least", text, 4096, MOST_BYTES); break;
    case 'm': given->most_bytes = cli_integer(state, "--most", text, 4096, MOST_BYTES); break;
    case 'r':
      given->session.repeats = cli_integer(state, "--repeats", text, 1, BENCH_MOST_REPEATS);
      break;
    case 'd': given->session.folder = text; break;
    case 'j': given->session.json = true; break;
    case ARGP_KEY_ARG: choose(state, text); break;
    case ARGP_KEY_END: check_flags(state, given); break;
    default: return ARGP_ERR_UNKNOWN;
  }
  return 0;
}

/* The sizes are the most, divided by the step again and again, in rising order. */
static tess_status sweep(flags *given, int index) {
  const int64_t step = is_move(index) ? 4 : 64;
  int64_t divisor = 1;
  while (given->most_bytes / (divisor * step) >= given->least_bytes) divisor *= step;
  for (; divisor > 0; divisor /= step) {
    const tess_scope scope = tess_scope_open(given->session.ctx);
    const tess_status status =
        cases[index].run(&given->session, cases[index].name, given->most_bytes / divisor);
    tess_scope_close(scope);
    TESS_TRY(status);
  }
  return tess_trim(given->session.ctx);
}

static int run(int argc, char **argv) {
  static const struct argp_option options[] = {
      {"least", 'l', "BYTES", 0, "The smallest size of the sweep (4096)"},
      {"most", 'm', "BYTES", 0, "The largest (67108864)"},
      {"repeats", 'r', "N", 0, "Samples of each contender (7)"},
      {"dir", 'd', "FOLDER", 0, "Where checkpoints are written, and removed again (.)"},
      {"json", 'j', NULL, 0, "Print one JSON object for each row"},
      {0}};
  static const struct argp parser = {
      options, read_flag, "[CASE...]",
      "Times Tessera beside memcpy, plain MPI or NCCL and the raw disk, in turns, after checking "
      "each one's result. A row gives median times and, in brackets, each baseline's over "
      "Tessera's."
      "\vThe cases are all run by default. `moves` stands for rows-to-columns, uneven, all-gather, "
      "reduce-scatter, all-reduce and transpose; `checkpoints` for save-rows, save-columns, "
      "restore-rows, restore-columns and background-save. A size counts the global f32 data."};
  flags given = {{.repeats = 7, .folder = "."}, .least_bytes = 4096, .most_bytes = 64 << 20};
  cli_parse(&parser, argc, argv, &given);
  tess_context *ctx = given.session.ctx = cli_start();
  tess_setup setup = {.size = sizeof setup};
  if (tess_read_setup(ctx, &setup) != TESS_OK) return cli_fail();
  if (!given.session.json) {
    printf("Ranks: %d. Nodes: %d. Device: %s (%s). Transport: %s.\n", tess_rank_count(ctx),
           setup.node_count, setup.device, setup.device_name, setup.transport);
  }
  tess_status status = TESS_OK;
  for (int i = 0; i < CASE_COUNT && status == TESS_OK; i++) {
    if (!(given.chosen >> i & 1)) continue;
    if (is_move(i) && !given.session.baselines)
      status = bench_open_baselines(&given.session, &setup);
    if (status == TESS_OK) status = sweep(&given, i);
  }
  bench_close_baselines(&given.session);
  return status == TESS_OK ? CLI_SUCCESS : cli_fail();
}

CLI_COMMAND("bench", "Time moves and checkpoints beside memcpy, plain MPI and the raw disk", run)
