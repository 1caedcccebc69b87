/* Opening the data, building the model and its optimiser, and finding the step to start from. */
#include "setup.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "export.h"
#include "mesh.h"
#include "pretrained.h"
#include "resume.h"
#include "sample.h"
#include "stages.h"

static tess_status check_samples(const gpt_flags *flags) {
  if (flags->end_token >= flags->model.vocabulary) {
    return tess_fail(TESS_ERROR_MISMATCH,
                     "--end-token %" PRId64 " is outside the vocabulary of %" PRId64,
                     flags->end_token, flags->model.vocabulary);
  }
  if ((flags->data || flags->eval_data || flags->dry_run) && flags->seq > flags->model.positions) {
    return tess_fail(TESS_ERROR_MISMATCH,
                     "--seq %" PRId64 " is longer than the model's %" PRId64 " positions",
                     flags->seq, flags->model.positions);
  }
  return TESS_OK;
}

static tess_status open_data(gpt_job *job) {
  const gpt_flags *flags = &job->flags;
  TESS_TRY(check_samples(flags));
  if (flags->data) TESS_TRY(gpt_open_data(&job->data, job->ctx, flags, flags->data, flags->mask));
  if (!flags->eval_data) return TESS_OK;
  return gpt_open_data(&job->eval_data, job->ctx, flags, flags->eval_data, flags->eval_mask);
}

/* With no data it has no samples, and the format "". */
static tess_loader_report report_of(const gpt_data *data) {
  tess_loader_report report = {.size = sizeof report, .format = ""};
  if (data->loader) tess_loader_read_report(data->loader, &report);
  return report;
}

static bool learns_bytes(const gpt_job *job) {
  const char *format = report_of(&job->data).format;
  const bool is_bytes = strcmp(format, "text") == 0 ||
                        (strcmp(format, "raw") == 0 && job->flags.token_dtype == GPT_U8);
  return is_bytes && job->flags.model.vocabulary <= 256;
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

static tess_mesh *create_mesh(const gpt_job *job) {
  tess_mesh *mesh = gpt_create_mesh(job->ctx, job->flags.mesh);
  const bool replicates = mesh && job->flags.parallel == GPT_HSDP;
  return replicates ? gpt_replicate_between_nodes(job->ctx, mesh) : mesh;
}

static tess_status create_model(gpt_job *job, tess_mesh *mesh) {
  const gpt_flags *flags = &job->flags;
  gpt_config config = {.architecture = flags->model,
                       .dtype = TESS_F32,
                       .compute_dtype = flags->precision == GPT_BF16 ? TESS_BF16 : TESS_F32,
                       .seed = (uint32_t)flags->seed,
                       .starts_as_zeros = flags->init || job->step > 0,
                       .fully_sharded = flags->parallel == GPT_FSDP || flags->parallel == GPT_HSDP,
                       .recomputes = flags->recompute,
                       .padding = gpt_padding_of(flags, job->config),
                       .balancing_weight = flags->balancing_weight};
  TESS_TRY(gpt_place_parts(flags, mesh, config.stages));
  TESS_TRY(gpt_create(&job->model, job->ctx, config, mesh));
  job->optimizer = create_optimizer(job->ctx, flags);
  if (flags->steps == 0) return tess_status_of(job->optimizer); /* which then needs no moments */
  for (int i = 0; i < job->model.parameter_count; i++) {
    const gpt_parameter *parameter = &job->model.parameters[i];
    TESS_TRY(tess_optimizer_add(job->optimizer, parameter->name, parameter->array,
                                parameter->decays ? flags->weight_decay : 0));
  }
  return TESS_OK;
}

/* Users also give --init a model's name on the Hub, or a checkpoint. */
static tess_status explain_init(const gpt_flags *flags, tess_status status) {
  const gpt_path config = gpt_path_of(flags->init, GPT_FILE_NAMES[GPT_CONFIG_FILE], "");
  if (status == TESS_OK || access(config.text, F_OK) == 0) return status;
  return tess_fail(status,
                   "%s. --init takes a model's folder, as `hf download --local-dir` or --export "
                   "writes it; a folder of checkpoints is given with --checkpoint-dir",
                   tess_last_error());
}

/* A resume needs no --init, but one that is still there must not be of another model. The files in
 * a checkpoint are those that the run began with, so the folder only adds to them, and only while
 * its config is the same. */
static tess_status read_init(gpt_job *job) {
  gpt_flags *flags = &job->flags;
  tess_array *bytes = gpt_read_file(job->ctx, flags->init, GPT_FILE_NAMES[GPT_CONFIG_FILE]);
  if (!bytes && job->step == 0) return explain_init(flags, tess_last_status());
  if (!bytes && !job->config) {
    gpt_warn(job->ctx,
             "%s. The checkpoint has no copy, so an export will lack the model's settings and its "
             "tokeniser",
             tess_last_error());
  }
  if (!bytes) return TESS_OK;
  json_t *config = NULL;
  const tess_status status = gpt_read_config(flags, bytes, &config);
  if (!job->config) {
    job->config = json_incref(config);
    job->files.bytes[GPT_CONFIG_FILE] = bytes;
  }
  if (status == TESS_OK && json_equal(config, job->config)) {
    gpt_read_files(job->ctx, flags->init, &job->files);
  } else if (status == TESS_OK) {
    gpt_warn(job->ctx,
             "\"%s/config.json\" is not the one that this run began with, so the folder is "
             "ignored: an export has the checkpoint's copies of its files",
             flags->init);
  }
  json_decref(config);
  if (status == TESS_OK) return TESS_OK;
  return tess_fail(status, "cannot use \"%s/config.json\": %s", flags->init, tess_last_error());
}

static tess_status settle_model(gpt_flags *flags, const json_t *config) {
  gpt_derive_sizes(&flags->model);
  TESS_TRY(gpt_take_balancing_weight(flags, config));
  return gpt_check_model(flags);
}

/* The model's flags come from the command line, else from --init, else from the checkpoint. A run
 * that only reads the checkpoint need not repeat its recipe either. */
static tess_status choose_model(gpt_job *job) {
  gpt_flags *flags = &job->flags;
  gpt_flags stored = {0};
  if (flags->checkpoint_dir) TESS_TRY(gpt_peek(job, &stored));
  if (flags->checkpoint_dir && job->step == 0 && !flags->data) {
    return tess_fail(TESS_ERROR_MISMATCH, "\"%s\" has no checkpoint", flags->checkpoint_dir);
  }
  if (job->step > 0) {
    const bool only_reads = job->step >= flags->steps && !flags->override;
    if (!gpt_inherit_flags(flags, &stored, GPT_MODEL) ||
        (only_reads && !gpt_inherit_flags(flags, &stored, GPT_RECIPE))) {
      return tess_fail(TESS_ERROR_MISMATCH, "step %" PRId64 " has a flag that is out of range",
                       job->step);
    }
  }
  tess_array *stored_config = job->files.bytes[GPT_CONFIG_FILE];
  gpt_flags of_config = stored;
  if (stored_config) TESS_TRY(gpt_read_config(&of_config, stored_config, &job->config));
  if (flags->init) TESS_TRY(read_init(job));
  TESS_TRY(settle_model(flags, job->config));
  return job->step > 0 ? gpt_check_resume(job, &stored) : TESS_OK;
}

/* Only the manager knows whether any rank has a local folder. */
static void warn_of_no_local_steps(const gpt_job *job) {
  const gpt_flags *flags = &job->flags;
  if (flags->local_every > 0 && !tess_manager_local_is_due(job->manager, flags->local_every)) {
    gpt_warn(job->ctx, "there is no --local-dir or TESSERA_LOCAL_DIR, so no local step is saved");
  } else if (flags->local_dir && flags->local_every == 0) {
    gpt_warn(job->ctx, "there is no --local-every, so no local step is saved");
  }
}

static void introduce(gpt_job *job, const tess_mesh *mesh) {
  const gpt_flags *flags = &job->flags;
  const int64_t count = gpt_count_parameters(&job->model);
  tess_setup setup = {.size = sizeof setup};
  const tess_loader_report data = report_of(&job->data);
  tess_counters counters = {.size = sizeof counters};
  tess_read_setup(job->ctx, &setup);
  tess_read_counters(job->ctx, &counters); /* the first rank's tiles are the largest */
  gpt_progress_say(&job->progress,
                   "%" PRId64 " parameters, %" PRId64
                   " samples, %s on %s (%s %s, %s), %.1f MiB of state a rank",
                   count, data.samples, gpt_flag_word(flags, gpt_flag_named("parallel")).text,
                   gpt_describe_mesh(mesh).text, setup.device, setup.device_name, setup.transport,
                   (double)counters.live_bytes / (1 << 20));
  if (flags->parallel == GPT_HSDP) {
    gpt_progress_say(
        &job->progress, "data is %d x %d: replicas between nodes, by shards within each",
        tess_mesh_axis_size(mesh, GPT_REPLICA_AXIS), tess_mesh_axis_size(mesh, "data"));
  }
  if (strcmp(data.format, "text") == 0 && flags->model.vocabulary > 256) {
    gpt_warn(job->ctx,
             "the tokens are the text's bytes, but the model has %" PRId64
             " kinds; tessera-tokens applies its tokeniser",
             flags->model.vocabulary);
  }
  if (flags->mask && flags->eval_data && !flags->eval_mask) {
    gpt_warn(job->ctx, "there is no --eval-mask, so every token of --eval-data counts");
  }
  if (job->config && job->step < flags->steps) {
    gpt_warn_of_config(job->ctx, job->model.family, job->config);
  }
  if (job->manager && job->step == 0 && flags->steps == 0) {
    gpt_warn(job->ctx, "\"%s\" has no checkpoint, so this is the model before any training",
             flags->checkpoint_dir);
  }
  if (job->step < flags->steps) warn_of_no_local_steps(job);
  if (job->step == 0) return;
  gpt_progress_say(
      &job->progress, "resumed from step %" PRId64 "%s%s", job->step,
      job->step > tess_manager_durable_step(job->manager) ? " in the local folders" : "",
      job->step >= flags->steps ? ", so --steps has been reached" : "");
}

/* The resume comes last, since taking the checkpoint folder over stops any job that is still using
 * it. */
tess_status gpt_set_up(gpt_job *job) {
  gpt_flags *flags = &job->flags;
  if (flags->checkpoint_dir) {
    job->preemption = tess_preemption_create(
        job->ctx, TESS_OPTIONS(tess_preemption_options, .time_limit = flags->time_limit));
    TESS_TRY(tess_status_of(job->preemption));
  }
  TESS_TRY(choose_model(job));
  TESS_TRY(open_data(job));
  job->learns_bytes = learns_bytes(job);
  TESS_TRY(gpt_read_prompt(job));
  tess_mesh *mesh = create_mesh(job);
  TESS_TRY(tess_status_of(mesh));
  TESS_TRY(gpt_progress_open(&job->progress, job->ctx, flags));
  if (flags->export_dir) TESS_TRY(gpt_prepare_export(job->ctx, flags->export_dir));
  TESS_TRY(create_model(job, mesh));
  if (flags->init && job->step == 0) TESS_TRY(gpt_import(&job->model, flags->init));
  const int64_t peeked = job->step;
  if (flags->checkpoint_dir) TESS_TRY(gpt_resume(job));
  if (peeked > 0 && job->step == 0) {
    return tess_fail(TESS_ERROR_IO, "the steps in \"%s\" were removed while the job was starting",
                     flags->checkpoint_dir);
  }
  introduce(job, mesh);
  return TESS_OK;
}

tess_status gpt_choose_dry_model(gpt_flags *flags, json_t **config) {
  if (flags->init) TESS_TRY(explain_init(flags, gpt_read_config_in(flags, flags->init, config)));
  TESS_TRY(settle_model(flags, *config));
  return check_samples(flags);
}

tess_status gpt_set_up_dry(gpt_job *job) {
  tess_mesh *mesh = create_mesh(job);
  TESS_TRY(tess_status_of(mesh));
  return create_model(job, mesh);
}
