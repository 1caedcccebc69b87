/* Flags, output and exit statuses that are right with or without a launcher.
 *
 * A launcher kills the job when any rank fails, which could be before the first has spoken. So
 * unless MPI has held the ranks together, the first rank alone carries the exit status. */
#include "command.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static tess_context *context;
static bool speaks;

static void discard(int descriptor) {
  const int nowhere = open("/dev/null", O_WRONLY);
  dup2(nowhere, descriptor);
  close(nowhere);
}

static void take_rank(int rank) {
  speaks = rank == 0;
  if (!speaks) discard(STDOUT_FILENO);
}

void cli_begin(void) {
  take_rank(tess_launcher_rank());
  argp_err_exit_status = speaks ? CLI_BAD_USAGE : CLI_SUCCESS;
}

void cli_parse(const struct argp *parser, int argc, char **argv, void *flags) {
  const int errors = dup(STDERR_FILENO);
  if (!speaks) discard(STDERR_FILENO);
  if (argp_parse(parser, argc, argv, ARGP_IN_ORDER, NULL, flags) != 0) exit(argp_err_exit_status);
  dup2(errors, STDERR_FILENO);
  close(errors);
}

int64_t cli_integer(const struct argp_state *state, const char *flag, const char *text,
                    int64_t least, int64_t most) {
  char *end;
  errno = 0;
  const int64_t value = strtoll(text, &end, 10);
  if (errno || end == text || *end || value < least || value > most) {
    tess_fail(TESS_ERROR_ARGUMENT, "%s is \"%s\", not a whole number from %" PRId64 " to %" PRId64,
              flag, text, least, most);
    argp_error(state, "%s", tess_last_error());
  }
  return value;
}

double cli_real(const struct argp_state *state, const char *flag, const char *text, double least,
                double most) {
  char *end;
  const double value = strtod(text, &end);
  if (end == text || *end || !(value >= least && value <= most)) {
    tess_fail(TESS_ERROR_ARGUMENT, "%s is \"%s\", not a number from %g to %g", flag, text, least,
              most);
    argp_error(state, "%s", tess_last_error());
  }
  return value;
}

static tess_context *start(const tess_init_options *options) {
  if (!context) context = tess_init(NULL, NULL, options);
  if (!context) exit(cli_end(cli_fail()));
  take_rank(tess_rank(context));
  return context;
}

static const tess_init_options on_host = {sizeof on_host, .device = "cpu", .transport = "mpi"};

tess_context *cli_start(void) { return start(NULL); }
tess_context *cli_start_on_host(void) { return start(&on_host); }

bool cli_speaks(void) { return speaks; }

int cli_fail(void) {
  fflush(stdout);
  if (speaks) fprintf(stderr, "tessera: %s\n", tess_last_error());
  return CLI_FAILED;
}

/* Jansson escapes every control character but DEL. */
static int put_json(const char *text, size_t length, void *argument) {
  (void)argument;
  for (const char *at = text; at < text + length; at++) {
    if (*at == '\x7f' ? fputs("\\u007F", stdout) < 0 : putchar(*at) < 0) return -1;
  }
  return 0;
}

void cli_put_json(json_t *value) {
  json_dump_callback(value, put_json, NULL, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
  json_decref(value);
}

void cli_print_json(json_t *value) {
  cli_put_json(value);
  putchar('\n');
}

cli_amount_words cli_amount(int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = (double)bytes;
  int unit = 0;
  for (; value >= 1024; unit++) value /= 1024;
  cli_amount_words words;
  snprintf(words.text, sizeof words.text, "%.4g %s", value, units[unit]);
  return words;
}

int cli_end(int status) {
  if (fflush(stdout) != 0 || ferror(stdout)) {
    tess_fail(TESS_ERROR_IO, "cannot write the output: %s", strerror(errno));
    status = cli_fail();
  }
  if (!context) return speaks ? status : CLI_SUCCESS;
  return tess_finalize(context) == TESS_OK ? status : cli_fail();
}
