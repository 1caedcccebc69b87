/* `tessera plan`: draws and prices a reshard for any number of ranks, in one process. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "commands/plan_picture.h"
#include "slice.h"

typedef struct plan_flags {
  const char *mesh, *from, *to;
  bool has_shape, json;
  int ranks, ranks_per_node;
  int rank; /* the one to price, or -1 for all */
  tess_price_query query;
} plan_flags;

enum { SHAPE = 256, MESH, FROM, TO, DTYPE, RANKS, RANKS_PER_NODE, ONE_LEVEL, RANK, SCRATCH };

/* The product of a mesh's sizes, or 0 if one is left open. The library checks the rest of it. */
static int count_ranks(const char *mesh) {
  double ranks = 1;
  for (const char *at = strchr(mesh, '='); at; at = strchr(at + 1, '=')) {
    const long long size = strtoll(at + 1, NULL, 10);
    if (size == -1) return 0;
    if (size > 0) ranks *= (double)size;
  }
  return ranks < INT_MAX ? (int)ranks : INT_MAX;
}

static void finish_flags(plan_flags *flags, const struct argp_state *state) {
  if (!flags->has_shape || !flags->from || !flags->to) {
    argp_error(state, "--shape, --from and --to are all needed");
  }
  if (!flags->ranks && flags->mesh) flags->ranks = count_ranks(flags->mesh);
  if (!flags->ranks) argp_error(state, "give --ranks, or a --mesh with all its sizes");
}

static error_t read_flag(int key, char *text, struct argp_state *state) {
  plan_flags *flags = state->input;
  switch (key) {
    case SHAPE:
      flags->has_shape = cli_parse_shape(text, &flags->query.shape) == TESS_OK;
      if (!flags->has_shape) argp_error(state, "%s", tess_last_error());
      break;
    case DTYPE:
      flags->query.dtype = tess_dtype_parse(text);
      if (flags->query.dtype == TESS_NO_DTYPE) argp_error(state, "%s", tess_last_error());
      break;
    case MESH: flags->mesh = text; break;
    case FROM: flags->from = text; break;
    case TO: flags->to = text; break;
    case RANKS: flags->ranks = (int)cli_integer(state, "--ranks", text, 1, INT_MAX); break;
    case ONE_LEVEL: flags->query.one_level = 1; break;
    case RANKS_PER_NODE:
      flags->ranks_per_node = (int)cli_integer(state, "--ranks-per-node", text, 1, INT_MAX);
      break;
    case RANK: flags->rank = (int)cli_integer(state, "--rank", text, 0, INT_MAX); break;
    case SCRATCH:
      flags->query.scratch_bytes = cli_integer(state, "--scratch", text, 1, INT64_MAX);
      break;
    case 'j': flags->json = true; break;
    case ARGP_KEY_END: finish_flags(flags, state); break;
    default: return ARGP_ERR_UNKNOWN;
  }
  return 0;
}

/* In a spec the only bracket follows "partial", so any other marks a whole text form. So does
 * "opaque", which has none. */
static tess_sharding *read_sharding(tess_context *ctx, const plan_flags *flags, const char *text) {
  const char *bracket = strchr(text, '('), *partial = strstr(text, "partial");
  if ((bracket && (!partial || bracket < partial)) || strncmp(text, "opaque", 6) == 0) {
    return tess_sharding_parse(ctx, text);
  }
  return tess_sharding_named(tess_mesh_create(ctx, flags->mesh ? flags->mesh : "ranks=-1"), text);
}

static void print_move(const plan_flags *flags, const char *pattern) {
  const tess_price_query *query = &flags->query;
  const int64_t count = tess_shape_count(query->shape);
  printf("array    [");
  for (int axis = 0; axis < query->shape.ndim; axis++) {
    printf("%s%" PRId64, axis ? ", " : "", query->shape.dims[axis]);
  }
  printf("] %s, %s, on %d rank%s\n", tess_dtype_name(query->dtype),
         cli_amount(count * tess_dtype_size(query->dtype)).text, flags->ranks,
         cli_plural(flags->ranks));
  printf("from     %s\n", tess_sharding_text(query->source));
  printf("to       %s\n", tess_sharding_text(query->target));
  plan_draw_maps(query);
  printf("\npattern  %s\n", pattern);
}

static void print_scratch(int64_t bytes, int64_t rounds) {
  if (bytes == 0) {
    printf("scratch  none\n");
  } else {
    printf("scratch  at most %s a rank, in %" PRId64 " round%s\n", cli_amount(bytes).text, rounds,
           cli_plural(rounds));
  }
}

/* Prints the price, which it takes, after what was asked. */
static void print_json(const plan_flags *flags, json_t *price) {
  const tess_price_query *query = &flags->query;
  json_t *shape = json_array();
  for (int axis = 0; axis < query->shape.ndim; axis++) {
    json_array_append_new(shape, json_integer(query->shape.dims[axis]));
  }
  json_t *report =
      json_pack("{so ss si ss ss}", "shape", shape, "dtype", tess_dtype_name(query->dtype), "ranks",
                flags->ranks, "from", tess_sharding_text(query->source), "to",
                tess_sharding_text(query->target));
  json_object_update_new(report, price);
  cli_print_json(report);
}

#define FIELD(name) #name, (json_int_t)price.name

static tess_status report_rank(const plan_flags *flags) {
  tess_rank_price price = {.size = sizeof price};
  TESS_TRY(tess_price_rank(&flags->query, flags->rank, &price));
  if (flags->json) {
    print_json(flags, json_pack("{ss si sI sI sI sI sI sI sb}", "pattern", price.pattern, "rank",
                                flags->rank, FIELD(sent_bytes), FIELD(received_bytes),
                                FIELD(crossing_bytes), FIELD(partners), FIELD(scratch_bytes),
                                FIELD(rounds), "native", (int)price.native));
    return TESS_OK;
  }
  print_move(flags, price.pattern);
  printf("rank     %d sends %s and receives %s\n", flags->rank, cli_amount(price.sent_bytes).text,
         cli_amount(price.received_bytes).text);
  if (flags->ranks_per_node) printf("nodes    %s cross\n", cli_amount(price.crossing_bytes).text);
  printf("partners %" PRId64 "%s\n", price.partners,
         price.native ? ", in one native collective" : "");
  print_scratch(price.scratch_bytes, price.rounds);
  return TESS_OK;
}

static tess_status report_move(const plan_flags *flags) {
  tess_price price = {.size = sizeof price};
  const tess_status status = tess_price_move(&flags->query, &price);
  if (status == TESS_ERROR_UNSUPPORTED)
    return tess_fail(status, "%s (see --rank)", tess_last_error());
  if (status != TESS_OK) return status;
  if (flags->json) {
    print_json(flags, json_pack("{ss sI sI sI sI sI sI sI sI sI}", "pattern", price.pattern,
                                FIELD(moved_bytes), FIELD(least_bytes), FIELD(crossing_bytes),
                                FIELD(busiest_rank), FIELD(busiest_sent_bytes),
                                FIELD(busiest_received_bytes), FIELD(most_partners),
                                FIELD(scratch_bytes), FIELD(rounds)));
    return TESS_OK;
  }
  print_move(flags, price.pattern);
  printf("moved    %s; the least possible is %s\n", cli_amount(price.moved_bytes).text,
         cli_amount(price.least_bytes).text);
  if (price.moved_bytes > 0) {
    if (flags->ranks_per_node) printf("nodes    %s cross\n", cli_amount(price.crossing_bytes).text);
    printf("busiest  rank %" PRId64 " sends %s and receives %s\n", price.busiest_rank,
           cli_amount(price.busiest_sent_bytes).text,
           cli_amount(price.busiest_received_bytes).text);
    printf("partners at most %" PRId64 " a rank\n", price.most_partners);
  }
  print_scratch(price.scratch_bytes, price.rounds);
  return TESS_OK;
}

static tess_status report(tess_context *ctx, plan_flags *flags) {
  if (!ctx) return tess_last_status();
  if (flags->mesh && !tess_mesh_create(ctx, flags->mesh)) return tess_last_status();
  flags->query.source = read_sharding(ctx, flags, flags->from);
  if (flags->query.source) flags->query.target = read_sharding(ctx, flags, flags->to);
  return flags->rank < 0 ? report_move(flags) : report_rank(flags);
}

static int run(int argc, char **argv) {
  static const struct argp_option options[] = {
      {"shape", SHAPE, "SHAPE", 0, "The array's extents, such as 8192x8192, or scalar"},
      {"mesh", MESH, "AXES", 0, "Such as x=4,y=2 (default: one axis called ranks)"},
      {"from", FROM, "SPEC", 0, "A spec such as x,y, or a sharding's text such as single(0)"},
      {"to", TO, "SPEC", 0, "Likewise"},
      {"dtype", DTYPE, "DTYPE", 0, "Such as bf16 (default: f32)"},
      {"ranks", RANKS, "N", 0, "How many ranks there are (default: as many as the mesh has)"},
      {"ranks-per-node", RANKS_PER_NODE, "N", 0, "Also count the bytes that cross nodes"},
      {"one-level", ONE_LEVEL, NULL, 0, "Sum and gather in one level, as on GPUs"},
      {"rank", RANK, "RANK", 0, "Price this rank alone, which is quick at any size"},
      {"scratch", SCRATCH, "BYTES", 0, "The cap on a rank's scratch (default: 64 MiB)"},
      {"json", 'j', NULL, 0, "Print one JSON object"},
      {0}};
  static const struct argp parser = {
      options, read_flag, NULL,
      "Draws the two tile maps of a reshard, and prices it without running it. It needs no MPI, "
      "and the ranks are imagined.\vExample: tessera plan --shape 8192x8192 --mesh x=4,y=2 --from "
      "x,y --to y,x"};
  plan_flags flags = {.rank = -1, .query = {.size = sizeof flags.query, .dtype = TESS_F32}};
  cli_parse(&parser, argc, argv, &flags);
  tess_context *ctx = tess_imagine(flags.ranks, flags.ranks_per_node);
  const tess_status status = report(ctx, &flags);
  if (status != TESS_OK) cli_fail();
  tess_finalize(ctx);
  if (status == TESS_OK) return CLI_SUCCESS;
  return status == TESS_ERROR_ARGUMENT ? CLI_BAD_USAGE : CLI_FAILED;
}

CLI_COMMAND("plan", "Draw and price a reshard without running it", run)
