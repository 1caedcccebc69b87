/* Opening the data, building the model and its optimiser, and finding the step to start from. */
#include "setup.h"

#include <inttypes.h>
#include <string.h>

#include "pretrained.h"
#include "resume.h"

static tess_loader *open_data(const gpt_job *job, const char *path) {
  const gpt_flags *flags = &job->flags;
  return tess_loader_open(job->ctx, path, flags->batch, flags->seq,
                          TESS_OPTIONS(tess_loader_options, .seed = (uint64_t)flags->seed,
                                       .vocabulary = flags->vocabulary));
}

/* The specs name both axes, so one that was left out has size 1. */
static tess_mesh *create_mesh(tess_context *ctx, const char *text) {
  const tess_mesh *given = tess_mesh_create(ctx, text);
  if (!given) return NULL;
  char whole[64] = "";
  for (int i = 0; i < tess_mesh_axis_count(given); i++) {
    const char *axis = tess_mesh_axis_name(given, i);
    if (strcmp(axis, "data") != 0 && strcmp(axis, "model") != 0) {
      tess_fail(TESS_ERROR_ARGUMENT, "--mesh has the axis \"%s\", not data or model", axis);
      return NULL;
    }
    sprintf(strchr(whole, '\0'), "%s%s=%d", i ? "," : "", axis, tess_mesh_axis_size(given, axis));
  }
  if (tess_mesh_axis_count(given) == 1) {
    sprintf(strchr(whole, '\0'), ",%s=1", strstr(whole, "data") ? "model" : "data");
  }
  return tess_mesh_create(ctx, whole);
}

static tess_optimizer *create_optimizer(tess_context *ctx, const gpt_flags *flags) {
  if (flags->optimizer == GPT_SGD) {
    return tess_sgd_create(
        ctx, TESS_OPTIONS(tess_sgd_options, .momentum = flags->momentum, .clip_norm = flags->clip));
  }
  tess_adamw_options adamw = tess_adamw_defaults();
  adamw.beta1 = flags->momentum;
  adamw.beta2 = flags->beta2;
  adamw.clip_norm = flags->clip;
  return tess_adamw_create(ctx, &adamw);
}

static tess_status create_model(gpt_job *job, tess_mesh *mesh) {
  const gpt_flags *flags = &job->flags;
  const gpt_config config = {.layers = flags->layers,
                             .width = flags->width,
                             .heads = flags->heads,
                             .positions = flags->positions,
                             .vocabulary = flags->vocabulary,
                             .norm_epsilon = flags->norm_epsilon,
                             .dtype = TESS_F32,
                             .compute_dtype = flags->precision == GPT_BF16 ? TESS_BF16 : TESS_F32,
                             .seed = (uint32_t)flags->seed,
                             .fully_sharded = flags->parallel == GPT_FSDP,
                             .recomputes = flags->recompute};
  gpt_create(&job->model, job->ctx, config, mesh);
  job->optimizer = create_optimizer(job->ctx, flags);
  for (int i = 0; i < job->model.parameter_count; i++) {
    const gpt_parameter *parameter = &job->model.parameters[i];
    TESS_TRY(tess_optimizer_add(job->optimizer, parameter->name, parameter->array,
                                parameter->decays ? flags->weight_decay : 0));
  }
  return TESS_OK;
}

static tess_status resume(gpt_job *job) {
  tess_state *state = tess_state_create(job->ctx);
  for (int i = 0; i < job->model.parameter_count; i++) {
    char name[64];
    snprintf(name, sizeof name, "model/%s", job->model.parameters[i].name);
    TESS_TRY(tess_state_add(state, name, job->model.parameters[i].array));
  }
  TESS_TRY(tess_optimizer_register(job->optimizer, state, "optimizer"));
  job->manager = gpt_resume(job->ctx, state, &job->flags, &job->step);
  job->announced_step = job->step;
  return tess_status_of(job->manager);
}

static void introduce(gpt_job *job, const tess_mesh *mesh) {
  const gpt_flags *flags = &job->flags;
  int64_t count = 0;
  for (int i = 0; i < job->model.parameter_count; i++) {
    count += tess_shape_count(job->model.parameters[i].flat_shape);
  }
  tess_setup setup = {.size = sizeof setup};
  tess_loader_report data = {.size = sizeof data};
  tess_counters counters = {.size = sizeof counters};
  tess_read_setup(job->ctx, &setup);
  tess_loader_read_report(job->loader, &data);
  tess_read_counters(job->ctx, &counters); /* the first rank's tiles are the largest */
  gpt_progress_say(&job->progress,
                   "%" PRId64 " parameters, %" PRId64
                   " samples, %s on data=%d,model=%d (%s %s, %s), %.1f MiB of state a rank",
                   count, data.samples, gpt_flag_word(flags, gpt_flag_named("parallel")).text,
                   tess_mesh_axis_size(mesh, "data"), tess_mesh_axis_size(mesh, "model"),
                   setup.device, setup.device_name, setup.transport,
                   (double)counters.live_bytes / (1 << 20));
  const bool is_text = strcmp(data.format, "text") == 0;
  job->learns_bytes = is_text && flags->vocabulary <= 256;
  if (is_text && flags->vocabulary > 256 && tess_rank(job->ctx) == 0) {
    fprintf(stderr,
            "tessera-gpt: warning: the tokens are the text's bytes, but the model has %" PRId64
            " kinds; scripts/make_tokens.py applies its tokeniser\n",
            flags->vocabulary);
  }
  if (job->step == 0) return;
  gpt_progress_say(&job->progress, "resumed from step %" PRId64 "%s", job->step,
                   job->step >= flags->steps ? ", so --steps has been reached" : "");
}

/* The checkpoint folder comes late, since opening it stops any job that is still using it. */
tess_status gpt_set_up(gpt_job *job) {
  gpt_flags *flags = &job->flags;
  if (flags->checkpoint_dir) {
    job->preemption = tess_preemption_create(
        job->ctx, TESS_OPTIONS(tess_preemption_options, .time_limit = flags->time_limit));
    TESS_TRY(tess_status_of(job->preemption));
  }
  if (flags->init) TESS_TRY(tess_agree(job->ctx, gpt_read_config(flags, &job->config)));
  if (flags->seq > flags->positions) {
    return tess_fail(TESS_ERROR_MISMATCH,
                     "--seq %" PRId64 " is longer than the model's %" PRId64 " positions",
                     flags->seq, flags->positions);
  }
  TESS_TRY(tess_status_of(job->loader = open_data(job, flags->data)));
  if (flags->eval_data)
    TESS_TRY(tess_status_of(job->eval_loader = open_data(job, flags->eval_data)));
  tess_mesh *mesh = create_mesh(job->ctx, flags->mesh);
  TESS_TRY(tess_status_of(mesh));
  TESS_TRY(gpt_progress_open(&job->progress, job->ctx, flags));
  if (flags->export_dir) TESS_TRY(gpt_prepare_export(job->ctx, flags->export_dir));
  TESS_TRY(create_model(job, mesh));
  if (flags->checkpoint_dir) TESS_TRY(resume(job));
  if (flags->init && job->step == 0) TESS_TRY(gpt_import(&job->model, flags->init));
  introduce(job, mesh);
  return TESS_OK;
}
