/* Opening and closing a context: the link, the settings, the device and the transports. */
#include "runtime/startup.h"

#include <unistd.h>

#include "comm/gpu.h"
#include "comm/link/callback_link.h"
#include "comm/link/dry_link.h"
#include "comm/nodes.h"
#include "comm/transport/dry_transport.h"
#include "comm/transport/link_transport.h"
#include "comm/transport/shared_memory.h"
#include "core/clock.h"
#include "core/options.h"
#include "device/dry_device.h"
#include "device/host_memory.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/threads.h"
#include "move/executor.h"
#include "move/plan_cache.h"
#include "runtime/check.h"
#include "runtime/context.h"
#include "runtime/group.h"
#include "runtime/profile.h"

enum { DEFAULT_SCRATCH_BYTES = 64 << 20, LEAST_SCRATCH_BYTES = 4096, MOST_IMAGINED = 1 << 24 };
enum { MOST_TRACE_SPANS = 1 << 22 /* of all ranks: about what a browser can open */ };

static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
static const char *const transports[] = {"auto", "mpi", "nccl", "link", NULL};
static const char *const levels[] = {"auto", TESS_CPU_LEVEL_NAMES, NULL};

typedef struct choices {
  int device, transport, level; /* indices in the lists above */
  const char *trace;
} choices;

static tess_cpu_level own_level(const choices *chosen) {
  return tess_cpu_level_up_to(chosen->level ? (tess_cpu_level)(chosen->level - 1) : TESS_CPU_AMX);
}

static tess_status read_settings(const tess_init_options *given, tess_init_options *settings,
                                 choices *chosen) {
  TESS_TRY(TESS_READ_OPTIONS(tess_init_options, settings, given));
  TESS_TRY(
      tess_setting_choice("TESSERA_DEVICE", TESS_TAKE(settings->device), devices, &chosen->device));
  TESS_TRY(tess_setting_choice("TESSERA_TRANSPORT", TESS_TAKE(settings->transport), transports,
                               &chosen->transport));
  /* "mpi" and "link" both mean whichever link the context has. */
  if (chosen->transport > TESS_SEND_NCCL) chosen->transport = TESS_SEND_LINK;
  TESS_TRY(
      tess_setting_choice("TESSERA_CPU", TESS_TAKE(settings->cpu_level), levels, &chosen->level));
  TESS_TRY(tess_setting_integer("TESSERA_THREADS", 4096, &settings->threads));
  TESS_TRY(tess_setting_real("TESSERA_TIMEOUT", 1e9, &settings->timeout));
  TESS_TRY(tess_setting_integer("TESSERA_SCRATCH_BYTES", 1LL << 40, &settings->scratch_bytes));
  TESS_TRY(tess_setting_integer("TESSERA_POISON", 1, &settings->poison));
  TESS_TRY(tess_setting_integer("TESSERA_REPRODUCIBLE", 1, &settings->reproducible));
  TESS_TRY(tess_setting_integer("TESSERA_CHECK", 1, &settings->check));
  TESS_TRY(tess_setting_integer("TESSERA_PROFILE", 1, &settings->profile));
  TESS_TRY(tess_setting_integer("TESSERA_LOST_PEER_STATUS", 255, &settings->lost_peer_status));
  TESS_TRY(tess_setting_integer("TESSERA_BACKGROUND_LINK", 1, &settings->background_link));
  TESS_TRY(tess_setting_integer("TESSERA_TF32", 1, &settings->tf32));
  chosen->trace = tess_setting_text("TESSERA_TRACE", TESS_TAKE(settings->trace));
  if (settings->scratch_bytes == 0) settings->scratch_bytes = DEFAULT_SCRATCH_BYTES;
  if (settings->scratch_bytes < LEAST_SCRATCH_BYTES) {
    return tess_fail(TESS_ERROR_ARGUMENT, "TESSERA_SCRATCH_BYTES is %d, and must be at least %d",
                     (int)settings->scratch_bytes, LEAST_SCRATCH_BYTES);
  }
  if (chosen->level - 1 > (int)own_level(chosen)) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "TESSERA_CPU is %s, but this processor has only %s",
                     levels[chosen->level], levels[own_level(chosen) + 1]);
  }
  return TESS_OK;
}

/* mpirun passes variables to other nodes only when told to, and the ranks would then hang. */
static tess_status check_same_everywhere(const tess_context *ctx, const choices *chosen) {
  const struct {
    const char *name;
    int64_t value;
  } mine[] = {{"TESSERA_DEVICE", chosen->device},
              {"TESSERA_TRANSPORT", chosen->transport},
              {"TESSERA_CPU", chosen->level},
              {"TESSERA_SCRATCH_BYTES", ctx->settings.scratch_bytes},
              {"TESSERA_REPRODUCIBLE", ctx->settings.reproducible},
              {"TESSERA_TF32", ctx->settings.tf32},
              {"TESSERA_CHECK", ctx->settings.check},
              {"TESSERA_PROFILE", ctx->settings.profile},
              {"TESSERA_TRACE", chosen->trace != NULL}};
  int64_t first[TESS_COUNT(mine)];
  for (int i = 0; i < TESS_COUNT(mine); i++) first[i] = mine[i].value;
  tess_comm_broadcast(ctx->comm, first, sizeof first, 0);
  tess_status status = TESS_OK;
  for (int i = 0; i < TESS_COUNT(mine) && status == TESS_OK; i++) {
    if (mine[i].value == first[i]) continue;
    status = tess_fail(
        TESS_ERROR_ARGUMENT, "%s differs from rank 0's: %s %s", mine[i].name,
        ctx->comm->link->mpi_version ? "pass it with mpirun -x" : "give every rank the same",
        mine[i].name);
  }
  if (!tess_comm_alike(ctx->comm, ctx->fault != NULL)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the option return_faults differs between the ranks");
  }
  return tess_comm_agree(ctx->comm, status);
}

static void wait_on_comm(void *comm, bool (*done)(void *), void *argument, const char *what) {
  tess_comm_wait(comm, done, argument, what);
}

/* Replicas must be bit-identical, so all ranks compute at the lowest level among them. */
static tess_cpu_level agree_on_level(tess_comm *comm, const choices *chosen) {
  int64_t level = own_level(chosen);
  tess_comm_all_reduce(comm, &level, 1, TESS_MIN);
  return (tess_cpu_level)level;
}

static tess_status open_device_and_transports(tess_context *ctx, const tess_startup *startup,
                                              const choices *chosen) {
  tess_comm *comm = ctx->comm;
  tess_gpu gpu = {0};
  const tess_status status = tess_gpu_open(comm, (tess_device_wish)chosen->device,
                                           (tess_transport_wish)chosen->transport, &gpu);
  ctx->device_note = gpu.device_note;
  ctx->transport_note = gpu.transport_note;
  TESS_TRY(status);
  comm->network = gpu.nccl ? gpu.nccl : startup->open_transport(comm, ctx->settings.scratch_bytes);
  /* NCCL starts each call on a new thread, which may have no core but ours. */
  if (gpu.nccl) comm->pace.shares_core = true;
  if (!gpu.backend && chosen->transport == TESS_SEND_AUTO) {
    comm->shared_memory = tess_shared_memory_open(comm, &ctx->shared_file);
    if (!comm->shared_memory) {
      free(ctx->transport_note);
      ctx->transport_note = tess_format("%s", tess_last_error());
    }
  }
  ctx->device = tess_device_open(&(tess_device_settings){.backend = gpu.backend,
                                                         .level = agree_on_level(comm, chosen),
                                                         .shared_file = ctx->shared_file,
                                                         .poisons = ctx->settings.poison != 0,
                                                         .waiter = {wait_on_comm, comm}});
  ctx->device->compute->allows_tf32 = ctx->settings.tf32 != 0;
  return tess_gpu_compare_models(comm, &gpu, ctx->settings.reproducible != 0);
}

static void describe(tess_context *ctx) {
  const tess_comm *comm = ctx->comm;
  ctx->transport_name =
      tess_format("%s%s", comm->shared_memory ? "shared+" : "", comm->network->name);
  const char *level = levels[ctx->device->settings.level + 1];
  ctx->setup =
      (tess_setup){.node_count = ctx->topology->node_count,
                   .threads = (int)ctx->settings.threads,
                   .device = ctx->device->name,
                   .device_name = ctx->device->backend ? ctx->device->backend->device_name : level,
                   .device_note = ctx->device_note ? ctx->device_note : "",
                   .device_warning = ctx->device->backend ? ctx->device->backend->warning : "",
                   .cpu_level = level,
                   .transport = ctx->transport_name,
                   .transport_note = ctx->transport_note ? ctx->transport_note : "",
                   .mpi_version = comm->link->mpi_version ? comm->link->mpi_version : "none",
                   .blas_version = tess_cpu_blas_version()};
}

/* The agreement also starts the ranks' clocks together. */
static tess_status start_profile(tess_context *ctx, const char *trace) {
  if (!ctx->settings.profile && !trace) return TESS_OK;
  TESS_TRY(
      tess_comm_agree(ctx->comm, trace && ctx->rank == 0 ? tess_trace_check_path(trace) : TESS_OK));
  ctx->profile = tess_profile_create(trace ? MOST_TRACE_SPANS / ctx->rank_count : 0);
  if (trace) ctx->trace_path = tess_format("%s", trace);
  return TESS_OK;
}

static void begin_move(void *owner, const tess_plan *plan, const char *name, int64_t sent_bytes) {
  tess_context *ctx = owner;
  tess_span_begin(ctx->profile, name, 1, sent_bytes);
  if (ctx->comm->checks) tess_check_move(ctx, plan, name);
}

static void resume_move(void *owner, const char *name) {
  tess_span_begin(((tess_context *)owner)->profile, name, 0, 0);
}

static void leave_move(void *owner) { tess_span_end(((tess_context *)owner)->profile); }

static void start_executor(tess_context *ctx, bool observed) {
  const tess_move_environment environment = {ctx->comm, ctx->device, &ctx->settings,
                                             &ctx->counters};
  const tess_move_observer observer = {begin_move, resume_move, leave_move, ctx};
  ctx->executor = tess_executor_create(&environment, observed ? &observer : NULL);
  const tess_plan_extras extras = {observed, ctx->comm->shared_memory != NULL};
  ctx->plans = tess_plan_cache_create(ctx->topology, ctx->rank, extras, &ctx->counters);
}

static tess_status open_ranks(tess_context *ctx, const tess_startup *startup,
                              const tess_init_options *given) {
  choices chosen = {0};
  const tess_status read = read_settings(given, &ctx->settings, &chosen);
  ctx->comm = tess_comm_open(startup->open_link(startup->argument));
  ctx->comm->fault = ctx->fault;
  ctx->comm->interrupt = ctx->settings.interrupt;
  ctx->comm->interrupt_argument = ctx->settings.interrupt_argument;
  ctx->rank = ctx->comm->rank;
  ctx->rank_count = ctx->comm->rank_count;
  TESS_TRY(tess_comm_find_nodes(ctx->comm));
  ctx->topology = ctx->comm->topology;
  TESS_TRY(tess_comm_agree(ctx->comm, read));
  ctx->comm->timeout = ctx->settings.timeout;
  /* Any rank may be the one that ends the job, and mpirun may not have passed it the variable. */
  tess_comm_all_reduce(ctx->comm, &ctx->settings.lost_peer_status, 1, TESS_MAX);
  TESS_TRY(check_same_everywhere(ctx, &chosen));
  tess_host_memory_watch("", ctx->comm->machine_count);
  TESS_TRY(open_device_and_transports(ctx, startup, &chosen));
  if (ctx->settings.threads == 0) ctx->settings.threads = ctx->comm->cores;
  tess_comm_all_reduce(ctx->comm, &ctx->settings.threads, 1, TESS_MIN);
  TESS_TRY(tess_comm_agree(ctx->comm, tess_blas_load((int)ctx->settings.threads)));
  tess_cpu_set_threads((int)ctx->settings.threads);
  tess_groups_begin(ctx);
  start_executor(ctx, ctx->settings.check || ctx->settings.profile || chosen.trace);
  describe(ctx);
  ctx->setup.launch_warning = startup->isolation ? tess_launcher_warn(startup->isolation) : "";
  ctx->comm->checks = ctx->settings.check != 0;
  return start_profile(ctx, chosen.trace);
}

static tess_context *create_context(void) {
  tess_context *ctx = TESS_NEW(tess_context, 1);
  ctx->shared_file = -1;
  tess_scopes_begin(ctx);
  return ctx;
}

/* Under TESSERA_CHECK, ranks that are behind get an error from each call until they come here. */
static tess_status await_stragglers(tess_comm *comm) {
  tess_status status = TESS_OK;
  while (comm && comm->checks && tess_comm_compare(comm, "tess_finalize()") != TESS_OK) {
    status = tess_last_status();
  }
  return status;
}

static void close_transports(tess_comm *comm) {
  if (comm->shared_memory) tess_shared_memory_close(TESS_TAKE(comm->shared_memory));
  tess_transport *network = TESS_TAKE(comm->network);
  if (network) network->close(network);
}

/* Collective: all of the closing that needs the other ranks. */
static tess_status finish_together(tess_context *ctx) {
  TESS_CATCH(ctx, catch_point.status);
  if (ctx->comm) ctx->comm->operation = "tess_finalize";
  tess_status status = await_stragglers(ctx->comm);
  if (ctx->executor) tess_executor_drain(ctx->executor);
  tess_scopes_end(ctx);
  if (ctx->device) tess_device_finish(ctx->device);
  if (ctx->profile) {
    const tess_status reported =
        tess_profile_report(ctx->profile, ctx->comm, ctx->settings.profile != 0, ctx->trace_path);
    if (reported != TESS_OK) status = reported;
  }
  if (!ctx->comm) return status;
  tess_comm_barrier(ctx->comm);
  /* A collective that a failed peer abandoned goes on within MPI, and may have ended that wait. */
  tess_comm_look_for_faults(ctx->comm);
  return status;
}

/* After a fault the context's own waits fail at once, but the GPU may yet finish its work. */
static void wait_briefly(void *owner, bool (*done)(void *), void *argument, const char *what) {
  enum { MOST_SECONDS = 10, PAUSE_MICROSECONDS = 1000 };
  (void)owner;
  for (const double end = tess_seconds() + MOST_SECONDS; !done(argument);) {
    if (tess_seconds() > end) tess_fatal(TESS_ERROR_TIMEOUT, "gave up waiting for %s", what);
    usleep(PAUSE_MICROSECONDS);
  }
}

/* After a fault, the moves that were under way keep their buffers and their scratch for good, since
 * a peer or MPI may still read them. */
static tess_status close_device_and_transports(void *argument) {
  tess_context *ctx = argument;
  const bool has_faulted = tess_has_faulted(ctx->fault);
  if (has_faulted && ctx->device) ctx->device->settings.waiter.until = wait_briefly;
  if (!has_faulted) tess_executor_free(TESS_TAKE(ctx->executor));
  if (ctx->comm) close_transports(ctx->comm);
  tess_device_close(ctx->device);
  return TESS_OK;
}

static tess_status close_comm(void *comm) {
  tess_comm_close(comm);
  return TESS_OK;
}

/* Where faults are returned, one in a part of the closing leaks that part. */
static void close_part(tess_context *ctx, tess_status (*close_it)(void *), void *argument) {
  if (ctx->fault) {
    tess_run_catching(close_it, argument, NULL, NULL);
  } else {
    close_it(argument);
  }
}

static tess_status close_context(tess_context *ctx) {
  const tess_fault_route outer = tess_context_route_faults(ctx, "tess_finalize");
  if (ctx->root.group) tess_scope_run_on(ctx, ctx->root.group);
  const bool had_faulted = tess_has_faulted(ctx->fault);
  if (had_faulted && ctx->comm) tess_comm_leave(ctx->comm);
  const tess_status status = had_faulted ? TESS_OK : finish_together(ctx);
  tess_scopes_end(ctx);
  tess_context_forget_faults(ctx);
  tess_plan_cache_free(ctx->plans);
  tess_groups_end(ctx);
  if (ctx->profile) tess_profile_free(TESS_TAKE(ctx->profile));
  close_part(ctx, close_device_and_transports, ctx);
  tess_route_faults(outer);
  if (!ctx->comm) tess_topology_free(ctx->topology);
  close_part(ctx, close_comm, ctx->comm);
  if (ctx->shared_file >= 0) close(ctx->shared_file);
  if (!tess_has_faulted(ctx->fault)) free(ctx->fault); /* or MPI may still be sending its cause */
  free(ctx->device_note);
  free(ctx->transport_note);
  free(ctx->transport_name);
  free(ctx->trace_path);
  tess_context_free_attachments(ctx);
  free(ctx);
  return status;
}

static tess_status open_catching(tess_context *ctx, const tess_startup *startup,
                                 const tess_init_options *options) {
  TESS_CATCH(ctx, catch_point.status);
  return open_ranks(ctx, startup, options);
}

tess_context *tess_context_open(const tess_startup *startup, const tess_init_options *options) {
  tess_context *ctx = create_context();
  tess_init_options given = {0};
  if (TESS_READ_OPTIONS(tess_init_options, &given, options) == TESS_OK && given.return_faults) {
    ctx->fault = TESS_NEW(tess_fault, 1);
  }
  const tess_fault_route outer = tess_context_route_faults(ctx, "tess_init");
  const tess_status status = open_catching(ctx, startup, options);
  tess_route_faults(outer);
  if (status == TESS_OK) return ctx;
  close_context(ctx);
  return NULL;
}

static tess_comm_link *open_callback_link(const void *callbacks) {
  tess_comm_link *link = tess_callback_link_open(callbacks);
  const int *gpu = ((const tess_link *)callbacks)->gpu;
  link->place_in_job = gpu ? *gpu : tess_launcher_place(link->rank_count);
  return link;
}

tess_startup tess_startup_over(const tess_link *callbacks) {
  return (tess_startup){open_callback_link, callbacks, tess_link_transport_open};
}

tess_context *tess_init_link(const tess_link *link, const tess_init_options *options) {
  tess_link callbacks;
  TESS_TRY_HANDLE(tess_callbacks_read(&callbacks, link));
  const tess_startup startup = tess_startup_over(&callbacks);
  return tess_context_open(&startup, options);
}

tess_context *tess_imagine(int rank_count, int ranks_per_node) {
  if (rank_count < 1 || rank_count > MOST_IMAGINED || ranks_per_node < 0) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "cannot imagine %d ranks, %d to a node: use 1 to %d",
                       rank_count, ranks_per_node, MOST_IMAGINED);
  }
  tess_context *ctx = create_context();
  TESS_AUTO_FREE int *nodes = TESS_NEW(int, rank_count);
  for (int rank = 0; ranks_per_node > 0 && rank < rank_count; rank++) {
    nodes[rank] = rank / ranks_per_node;
  }
  ctx->rank_count = rank_count;
  ctx->topology = tess_topology_create(nodes, rank_count);
  tess_groups_begin(ctx);
  ctx->settings.scratch_bytes = DEFAULT_SCRATCH_BYTES;
  return ctx;
}

tess_context *tess_context_open_dry(tess_comm_link *link, int ranks_per_node,
                                    const tess_init_options *options) {
  tess_init_options settings;
  choices chosen = {0};
  TESS_TRY_HANDLE(read_settings(options, &settings, &chosen));
  tess_context *ctx = tess_imagine(link->rank_count, ranks_per_node);
  if (!ctx) return NULL;
  ctx->settings = (tess_init_options){
      .threads = 1, .scratch_bytes = settings.scratch_bytes, .reproducible = settings.reproducible};
  ctx->rank = link->rank;
  tess_comm *comm = ctx->comm = tess_comm_open(link);
  comm->topology = ctx->topology;
  const int *node_start = &ctx->topology->node_starts[ctx->topology->nodes[ctx->rank]];
  comm->local_count = node_start[1] - node_start[0];
  const bool has_gpus = chosen.device == TESS_WANT_CUDA;
  comm->network = tess_dry_transport_open(comm, has_gpus && chosen.transport != TESS_SEND_LINK);
  if (!has_gpus && chosen.transport == TESS_SEND_AUTO) {
    comm->shared_memory = tess_shared_memory_open(comm, &ctx->shared_file);
  }
  ctx->device =
      tess_dry_device_open(has_gpus, own_level(&chosen), &tess_dry_counters_of(comm)->flops);
  start_executor(ctx, false);
  describe(ctx);
  ctx->setup.launch_warning = "";
  return ctx;
}

tess_status tess_finalize(tess_context *ctx) {
  if (!ctx) return tess_passed_null();
  const tess_comm_link link = ctx->comm ? *ctx->comm->link : (tess_comm_link){0};
  if (link.check_library) TESS_TRY(link.check_library());
  const tess_status status = close_context(ctx);
  if (link.end_library) link.end_library();
  return status;
}
