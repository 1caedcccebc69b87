/* `tessera verify`: reads every chunk of a file, and says where it is damaged. */
#include <inttypes.h>

#include "input.h"
#include "words.h"

typedef struct verify_flags {
  cli_input input;
  const char *path;
} verify_flags;

static error_t read_flag(int key, char *text, struct argp_state *state) {
  verify_flags *flags = state->input;
  return cli_take_arguments(key, text, state, &flags->input, (const char *[]){"FILE", NULL},
                            &flags->path);
}

static void note_damage(const tess_damage *damage, void *list) {
  json_t *range =
      json_pack("{so sI sI}", "name", damage->name ? cli_json_text(damage->name) : json_null(),
                "start", (json_int_t)damage->start, "stop", (json_int_t)damage->stop);
  if (damage->name) {
    json_object_set_new(range, "first", cli_json_shape(cli_index_of(damage->shape, damage->start)));
    json_object_set_new(range, "last",
                        cli_json_shape(cli_index_of(damage->shape, damage->stop - 1)));
  }
  json_array_append_new(list, range);
}

static void print_damage(const tess_damage *damage, void *count) {
  ++*(int64_t *)count;
  cli_progress_end();
  if (!damage->name) {
    printf("damaged  bytes %" PRId64 " to %" PRId64 ", which only other HDF5 readers use\n",
           damage->start, damage->stop - 1);
  } else {
    printf("damaged  %s from %s to %s\n", cli_text(damage->name).text,
           cli_shape_text(cli_index_of(damage->shape, damage->start)).text,
           cli_shape_text(cli_index_of(damage->shape, damage->stop - 1)).text);
  }
}

static tess_status verify(tess_context *ctx, const cli_file *file, tess_damage_handler handler,
                          void *argument) {
  cli_progress_begin("verifying", file->report.data_bytes / tess_rank_count(ctx));
  const tess_status status = tess_file_verify(file->file, handler, argument);
  cli_progress_end();
  return status;
}

static int verify_as_json(tess_context *ctx, const verify_flags *flags) {
  json_t *damage = json_array();
  json_t *unread = json_array();
  cli_file file;
  tess_status status = cli_open(ctx, &flags->input, flags->path, &file);
  if (status == TESS_OK) status = verify(ctx, &file, note_damage, damage);
  json_t *error = status == TESS_OK ? json_null() : cli_json_text(tess_last_error());
  for (int64_t i = 0; i < file.report.tensors; i++) {
    const tess_file_entry entry = cli_entry(&file, i);
    if (*entry.obstacle) json_array_append_new(unread, cli_json_text(entry.name));
  }
  cli_print_json(json_pack("{so sb sb so so so}", "path", cli_json_text(flags->path), "ok",
                           status == TESS_OK, "has_checks", file.report.version > 0, "damage",
                           damage, "unread", unread, "error", error));
  return status == TESS_OK ? CLI_SUCCESS : CLI_FAILED;
}

static int verify_as_text(tess_context *ctx, const verify_flags *flags) {
  cli_file file;
  int64_t ranges = 0;
  if (cli_open(ctx, &flags->input, flags->path, &file) != TESS_OK ||
      verify(ctx, &file, print_damage, &ranges) != TESS_OK) {
    if (ranges > 0) {
      tess_fail(TESS_ERROR_DAMAGED, "%s is damaged, or cut short, in %" PRId64 " place%s",
                file.path, ranges, cli_plural(ranges));
    }
    return cli_fail();
  }
  int64_t read = 0;
  for (int64_t i = 0; i < file.report.tensors; i++) {
    const tess_file_entry entry = cli_entry(&file, i);
    read += !*entry.obstacle;
    if (!*entry.obstacle) continue;
    printf("unread   %s, which %s\n", cli_text(entry.name).text, cli_text(entry.obstacle).text);
  }
  printf("ok       %s: %" PRId64 " tensor%s, %s", cli_text(file.path).text, read, cli_plural(read),
         cli_amount(file.report.data_bytes).text);
  if (file.report.version > 0) {
    printf(", digest %016" PRIx64 "\n", file.report.digest);
  } else {
    printf("; %s has no checksums, so a changed value would not show\n", file.report.format);
  }
  return CLI_SUCCESS;
}

static int run(int argc, char **argv) {
  static const struct argp parser = {
      NULL, read_flag, "FILE",
      "Reads every chunk, and names the arrays and index ranges that are damaged. Under mpirun the "
      "ranks share the work.",
      cli_input_flags};
  /* With `salvage`, a truncated checkpoint says which of its arrays are lost. */
  verify_flags flags = {.input = {&flags.path, 1, .options.salvage = true}};
  cli_parse(&parser, argc, argv, &flags);
  return (flags.input.json ? verify_as_json : verify_as_text)(cli_start_on_host(), &flags);
}

CLI_COMMAND("verify", "Read every chunk of a file, and say where it is damaged", run)
