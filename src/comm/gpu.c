/* The choice of device and transport. Every decision rests on values that all ranks have seen. */
#include "comm/gpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "comm/transport/nccl_module.h"
#include "core/clock.h"
#include "core/options.h"
#include "core/status.h"

enum { DEFAULT_GROUPS = 16, MOST_GROUPS = 4096, CONNECTION_POLL_MICROSECONDS = 1000 };

typedef struct choice {
  tess_comm *comm;
  tess_device_wish device;
  tess_transport_wish transport;
  const tess_device_module *module;
  tess_gpu_identity identity;
} choice;

static int64_t most_over_ranks(tess_comm *comm, int64_t mine) {
  tess_comm_all_reduce(comm, &mine, 1, TESS_MAX);
  return mine;
}

/* Whether any rank has a problem. If so every rank gets the first one, which names its rank unless
 * all ranks have one. */
static bool share_problem(tess_comm *comm, bool has_one, tess_problem *problem) {
  int64_t least[] = {has_one ? comm->rank : comm->rank_count, has_one};
  tess_comm_all_reduce(comm, least, TESS_COUNT(least), TESS_MIN);
  if (least[0] == comm->rank_count) return false;
  tess_comm_broadcast(comm, problem, sizeof *problem, (int)least[0]);
  if (least[1] == 0) {
    const tess_problem theirs = *problem;
    (void)TESS_PROBLEM(problem, "on rank %d, %.990s", (int)least[0], theirs.text);
  }
  return true;
}

static tess_status check_wishes(const choice *c) {
  const int64_t device = c->device, transport = c->transport;
  int64_t most[] = {device, -device, transport, -transport};
  tess_comm_all_reduce(c->comm, most, TESS_COUNT(most), TESS_MAX);
  if (most[0] != -most[1] || most[2] != -most[3]) {
    return tess_fail(
        TESS_ERROR_ARGUMENT, "the ranks ask for different %s",
        most[0] != -most[1] ? "devices (TESSERA_DEVICE)" : "transports (TESSERA_TRANSPORT)");
  }
  if (c->device == TESS_WANT_CPU && c->transport == TESS_SEND_NCCL) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the transport nccl needs a GPU, but the device is cpu");
  }
  return TESS_OK;
}

/* A context over part of the job numbers a node's ranks from 0 like every other such context, so
 * it takes the launcher's number. */
static int place_on_node(const tess_comm *comm) {
  return comm->link->place_in_job >= 0 ? comm->link->place_in_job : comm->machine_rank;
}

static bool slurm_allocated_gpus(void) {
  const char *count = getenv("SLURM_GPUS_ON_NODE");
  if (count && *count) return strcmp(count, "0") != 0;
  const char *of_step = getenv("SLURM_STEP_GPUS"), *of_job = getenv("SLURM_JOB_GPUS");
  return (of_step && *of_step) || (of_job && *of_job);
}

static tess_status go_without_gpu(const choice *c, const char *reason, tess_gpu *gpu) {
  if (c->device == TESS_WANT_CUDA) {
    return tess_fail(TESS_ERROR_DEVICE, "the device cuda cannot be used: %s", reason);
  }
  if (c->transport == TESS_SEND_NCCL) {
    return tess_fail(TESS_ERROR_DEVICE, "the transport nccl needs a GPU: %s", reason);
  }
  if (most_over_ranks(c->comm, slurm_allocated_gpus())) {
    return tess_fail(TESS_ERROR_DEVICE,
                     "SLURM allocated GPUs to this job, but they cannot be used: %s; "
                     "TESSERA_DEVICE=cpu runs without them",
                     reason);
  }
  gpu->device_note = tess_format("%s", reason);
  return TESS_OK;
}

static void close_backend(tess_gpu *gpu) {
  if (gpu->backend) gpu->backend->close(gpu->backend);
  gpu->backend = NULL;
}

static tess_status choose_device(choice *c, tess_gpu *gpu) {
  tess_problem problem = {""};
  c->module = tess_module_load(&problem);
  if (c->module) gpu->backend = c->module->open(place_on_node(c->comm), &c->identity, &problem);
  gpu->model = c->identity.model;
  if (!share_problem(c->comm, !gpu->backend, &problem)) return TESS_OK;
  close_backend(gpu);
  return go_without_gpu(c, problem.text, gpu);
}

static bool ranks_share_a_gpu(const choice *c, tess_problem *problem) {
  const tess_comm *comm = c->comm;
  TESS_AUTO_FREE tess_gpu_identity *all = TESS_NEW(tess_gpu_identity, comm->rank_count);
  tess_comm_all_gather(c->comm, &c->identity, all, sizeof c->identity);
  int first = 0;
  while (memcmp(all[first].uuid, c->identity.uuid, TESS_UUID_BYTES) != 0) first++;

  int64_t pair = first < comm->rank ? (int64_t)first * comm->rank_count + comm->rank : INT64_MAX;
  tess_comm_all_reduce(c->comm, &pair, 1, TESS_MIN);
  if (pair == INT64_MAX) return false;
  (void)TESS_PROBLEM(problem, "ranks %" PRId64 " and %" PRId64 " share a GPU",
                     pair / comm->rank_count, pair % comm->rank_count);
  return true;
}

/* NCCL leaves the others waiting when one rank fails, so the ranks compare notes as they poll. */
static bool await_connection(const choice *c, tess_transport *nccl, tess_problem *problem) {
  const double timeout = c->comm->timeout, start = tess_seconds();
  for (;; usleep(CONNECTION_POLL_MICROSECONDS)) {
    tess_connection mine = c->module->nccl->connection(nccl, problem);
    if (mine == TESS_CONNECTING && timeout > 0 && tess_seconds() - start > timeout) {
      mine = TESS_UNCONNECTED;
      (void)TESS_PROBLEM(problem, "the timeout of %g s passed", timeout);
    }
    if (most_over_ranks(c->comm, mine) != TESS_CONNECTING) {
      return !share_problem(c->comm, mine == TESS_UNCONNECTED, problem);
    }
  }
}

static tess_transport *connect_nccl(const choice *c, tess_nccl_settings *settings,
                                    tess_problem *problem) {
  const tess_nccl_module *module = c->module->nccl;
  const bool failed = c->comm->rank == 0 && !module->identify(&settings->id, problem);
  if (share_problem(c->comm, failed, problem)) return NULL;
  tess_comm_broadcast(c->comm, &settings->id, sizeof settings->id, 0);
  tess_transport *nccl = module->open(settings);
  if (await_connection(c, nccl, problem)) return nccl;
  nccl->abort(nccl);
  nccl->close(nccl);
  return NULL;
}

static tess_status choose_transport(const choice *c, tess_gpu *gpu) {
  const bool automatic = c->transport == TESS_SEND_AUTO;
  if (c->transport == TESS_SEND_LINK || (automatic && c->comm->rank_count == 1)) return TESS_OK;
  tess_problem sharing = {""}, problem = {""};
  const bool shared = ranks_share_a_gpu(c, &sharing);
  if (shared && automatic) {
    gpu->transport_note = tess_format("%s, so tiles are staged through the host", sharing.text);
    return TESS_OK;
  }

  int64_t groups = 0;
  TESS_TRY(
      tess_comm_agree(c->comm, tess_setting_integer("TESSERA_NCCL_GROUPS", MOST_GROUPS, &groups)));
  tess_nccl_settings settings = {.peers = tess_peers_of(c->comm),
                                 .backend = gpu->backend,
                                 .most_groups = groups > 0 ? (int)groups : DEFAULT_GROUPS};
  gpu->nccl = connect_nccl(c, &settings, &problem);
  if (gpu->nccl) return TESS_OK;
  return tess_fail(TESS_ERROR_COMMUNICATION,
                   "NCCL could not connect the ranks: %s%s%s; NCCL_DEBUG=WARN says more, and "
                   "TESSERA_TRANSPORT=mpi stages tiles through the host instead",
                   problem.text, shared ? "; " : "", sharing.text);
}

tess_status tess_gpu_open(tess_comm *comm, tess_device_wish device, tess_transport_wish transport,
                          tess_gpu *gpu) {
  *gpu = (tess_gpu){0};
  choice c = {.comm = comm, .device = device, .transport = transport};
  TESS_TRY(check_wishes(&c));
  if (device == TESS_WANT_CPU) return TESS_OK;
  TESS_TRY(choose_device(&c, gpu));
  const tess_status status = gpu->backend ? choose_transport(&c, gpu) : TESS_OK;
  if (status != TESS_OK) close_backend(gpu);
  return status;
}

typedef struct described_gpu {
  tess_gpu_model model;
  char text[TESS_PROBLEM_BYTES / 2];
} described_gpu;

static described_gpu describe_gpu(const tess_gpu *gpu, int rank) {
  const tess_gpu_model *model = &gpu->model;
  described_gpu described = {*model};
  snprintf(described.text, sizeof described.text,
           "rank %d has the %s (sm_%d, %d multiprocessors, cuBLAS %d.%d.%d)", rank,
           gpu->backend->device_name, model->capability, model->multiprocessors,
           model->blas_version / 10000, model->blas_version / 100 % 100, model->blas_version % 100);
  return described;
}

tess_status tess_gpu_compare_models(tess_comm *comm, const tess_gpu *gpu, bool reproducible) {
  if (!gpu->backend) return TESS_OK;
  described_gpu other = describe_gpu(gpu, comm->rank), first = other;
  tess_comm_broadcast(comm, &first, sizeof first, 0);
  const bool differs = memcmp(&gpu->model, &first.model, sizeof first.model) != 0;
  int64_t root = differs ? comm->rank : INT64_MAX;
  tess_comm_all_reduce(comm, &root, 1, TESS_MIN);
  if (root == INT64_MAX) return TESS_OK;
  tess_comm_broadcast(comm, &other, sizeof other, (int)root);
  if (reproducible) {
    return tess_fail(TESS_ERROR_DEVICE, "reproducible mode needs GPUs of one model, but %s, and %s",
                     first.text, other.text);
  }
  snprintf(
      gpu->backend->warning, sizeof gpu->backend->warning,
      "the GPUs are not of one model: %s, and %s. Their matrix products may round differently, so "
      "replicas that compute can drift apart",
      first.text, other.text);
  if (comm->rank == 0) fprintf(stderr, "tessera: warning: %s\n", gpu->backend->warning);
  return TESS_OK;
}
