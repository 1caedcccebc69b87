/* What the commands of `tessera` share. A command is one file in commands/:
 *
 *   static int run(int argc, char **argv) {
 *     cli_parse(&parser, argc, argv, &flags);
 *     tess_context *ctx = cli_start();
 *     return work(ctx, &flags) == TESS_OK ? CLI_SUCCESS : cli_fail();
 *   }
 *   CLI_COMMAND("verify", "Read every tile of a checkpoint", run)
 *
 * Only the first rank has a standard output, so a command prints without asking who it is. */
#ifndef TESS_CLI_COMMAND_H
#define TESS_CLI_COMMAND_H

#include <argp.h>
#include <jansson.h>
#include <tessera/tessera.h>

enum {
  CLI_SUCCESS = 0,
  CLI_FAILED = 1, /* also: found a difference, or damage */
  CLI_BAD_USAGE = 64
};

typedef struct cli_command {
  const char *name;
  const char *summary;
  int (*run)(int argc, char **argv); /* argv[0] is "tessera NAME"; gives the exit status */
  struct cli_command *next;
} cli_command;

void cli_register(cli_command *command);
#define CLI_COMMAND(name, summary, run)                             \
  __attribute__((constructor)) static void register_command(void) { \
    static cli_command command = {(name), (summary), (run), NULL};  \
    cli_register(&command);                                         \
  }

/* Call it before cli_start. --help and argp_error print once and end the program. */
void cli_parse(const struct argp *parser, int argc, char **argv, void *flags);

/* The value of a flag such as "--ranks", from within a parser. Anything else is bad usage. */
int64_t cli_integer(const struct argp_state *state, const char *flag, const char *text,
                    int64_t least, int64_t most);
double cli_real(const struct argp_state *state, const char *flag, const char *text, double least,
                double most);

/* Collective. Starts MPI, or else ends the program with the reason. A command that needs no ranks
 * leaves it out. main ends the context. */
tess_context *cli_start(void);

/* The same for work on files, which wants no GPU. */
tess_context *cli_start_on_host(void);

/* Local, after either of those. Another context, of this rank alone, or NULL. The caller owns it.
 */
tess_context *cli_open_alone(const tess_init_options *options);

/* Whether this is the first rank. */
bool cli_speaks(void);

/* Prints the last failure, which all ranks share, once. Returns CLI_FAILED. */
int cli_fail(void);

/* Each prints a value and drops it. The second then ends the line. */
void cli_put_json(json_t *value);
void cli_print_json(json_t *value);

/* "1.5 MiB", for a "%s" within one expression: cli_amount(bytes).text. */
typedef struct cli_amount_words {
  char text[32];
} cli_amount_words;
cli_amount_words cli_amount(int64_t bytes);

static inline const char *cli_plural(int64_t count) { return count == 1 ? "" : "s"; }

/* For main: before a command, and after it to give the program's exit status. */
void cli_begin(void);
int cli_end(int status);

#endif
