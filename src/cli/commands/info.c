/* `tessera info`: what a job would run on here, and what is wrong with the set-up. */
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "self_test/self_test.h"

typedef struct info_flags {
  bool json, self_test;
} info_flags;

enum { SELF_TEST = 256 };

static error_t read_flag(int key, char *text, struct argp_state *state) {
  (void)text;
  info_flags *given = state->input;
  if (key != 'j' && key != SELF_TEST) return ARGP_ERR_UNKNOWN;
  *(key == 'j' ? &given->json : &given->self_test) = true;
  return 0;
}

/* Sends each rank's values to all the others, through the transport that a job would use. */
static tess_status check_transport(tess_context *ctx) {
  const int64_t ranks = tess_rank_count(ctx);
  const tess_shape shape = TESS_SHAPE(ranks, ranks);
  tess_array *rows = tess_iota(ctx, TESS_I64, shape, tess_sharding_split(ctx, 0));
  tess_array *columns = tess_iota(ctx, TESS_I64, shape, tess_sharding_split(ctx, 1));
  double error;
  if (tess_item(tess_max(tess_abs(tess_sub(columns, rows)), TESS_ALL_AXES), &error) != TESS_OK) {
    return tess_last_status();
  }
  if (error == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_COMMUNICATION, "values changed on their way between ranks");
}

/* As the first rank sees them. */
static json_t *find_warnings(const tess_setup *setup, int ranks) {
  json_t *warnings = json_array();
  const int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
  const int per_node = (ranks + setup->node_count - 1) / setup->node_count;
  cpu_set_t allowed;
  if (per_node > cores) {
    json_array_append_new(warnings, json_sprintf("%d ranks share the %d cores of a node, so they "
                                                 "will take turns",
                                                 per_node, (int)cores));
  } else if (sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
             strcmp(setup->device, "cpu") == 0 && per_node * CPU_COUNT(&allowed) * 2 < cores) {
    json_array_append_new(warnings, json_sprintf("each rank is bound to %d of a node's %d cores, "
                                                 "so most are idle: start more ranks, or pass "
                                                 "--bind-to none",
                                                 CPU_COUNT(&allowed), (int)cores));
  }
  if (*setup->launch_warning) json_array_append_new(warnings, json_string(setup->launch_warning));
  if (*setup->device_warning) json_array_append_new(warnings, json_string(setup->device_warning));
  if (*setup->transport_note) {
    json_array_append_new(
        warnings, json_sprintf("a faster transport was passed over: %s", setup->transport_note));
  }
  return warnings;
}

static void print_table(const tess_setup *setup, int ranks, const json_t *warnings) {
  printf("tessera    %s\n", tess_version());
  printf("mpi        %s\n", setup->mpi_version);
  printf("blas       %s\n", setup->blas_version);
  printf("ranks      %d on %d node%s\n", ranks, setup->node_count,
         setup->node_count > 1 ? "s" : "");
  printf("device     %s (%s)\n", setup->device, setup->device_name);
  if (*setup->device_note) printf("           no GPU: %s\n", setup->device_note);
  printf("cpu level  %s, %d thread%s a rank\n", setup->cpu_level, setup->threads,
         setup->threads > 1 ? "s" : "");
  printf("transport  %s\n", setup->transport);
  for (size_t i = 0; i < json_array_size(warnings); i++) {
    printf("warning    %s\n", json_string_value(json_array_get(warnings, i)));
  }
}

static const char *text_of(const json_t *result, const char *key) {
  return json_string_value(json_object_get(result, key));
}

static void print_self_test(const tess_setup *setup, const json_t *results) {
  printf("self-test  %s, in f32, bf16, f16 and f64, against the CPU's baseline kernels in f64\n",
         setup->device_name);
  for (size_t i = 0; i < json_array_size(results); i++) {
    const json_t *result = json_array_get(results, i);
    const char *error = text_of(result, "error");
    printf("           %-17s %s%s\n", text_of(result, "family"), error ? "FAILED: " : "ok",
           error ? error : "");
  }
}

static tess_status first_failure(const json_t *results) {
  for (size_t i = 0; i < json_array_size(results); i++) {
    const json_t *result = json_array_get(results, i);
    if (!text_of(result, "error")) continue;
    return tess_fail(TESS_ERROR_DEVICE, "the self-test failed for %s: %s",
                     text_of(result, "family"), text_of(result, "error"));
  }
  return TESS_OK;
}

static int run(int argc, char **argv) {
  static const struct argp_option options[] = {
      {"json", 'j', NULL, 0, "Print one JSON object"},
      {"self-test", SELF_TEST, NULL, 0,
       "Run each family of kernels on every rank's device, and compare it with the CPU"},
      {0}};
  static const struct argp parser = {
      options, read_flag, NULL,
      "Shows the versions, ranks, device and transport that a job started the same way would "
      "have, tries a move between all ranks, and says what is wrong with the set-up."};
  info_flags given = {0};
  cli_parse(&parser, argc, argv, &given);
  tess_context *ctx = cli_start();
  tess_setup setup = {.size = sizeof setup};
  if (tess_read_setup(ctx, &setup) != TESS_OK) return cli_fail();

  const int ranks = tess_rank_count(ctx);
  json_t *warnings = find_warnings(&setup, ranks);
  if (!given.json) print_table(&setup, ranks, warnings);
  json_t *results = given.self_test ? cli_self_test(ctx, &setup) : NULL;
  if (given.json) {
    cli_print_json(json_pack("{ss ss ss si si ss ss ss ss si ss sO sO*}", "version", tess_version(),
                             "mpi", setup.mpi_version, "blas", setup.blas_version, "ranks", ranks,
                             "nodes", setup.node_count, "device", setup.device, "device_name",
                             setup.device_name, "device_note", setup.device_note, "cpu_level",
                             setup.cpu_level, "threads", setup.threads, "transport",
                             setup.transport, "warnings", warnings, "self_test", results));
  } else if (results) {
    print_self_test(&setup, results);
  }
  const tess_status status = first_failure(results);
  json_decref(warnings);
  json_decref(results);
  return status == TESS_OK && check_transport(ctx) == TESS_OK ? CLI_SUCCESS : cli_fail();
}

CLI_COMMAND("info", "Show the ranks, device and transport, and what is wrong with them", run)
