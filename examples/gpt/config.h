/* The config.json of a Hugging Face GPT-2 folder. Both calls are local. */
#ifndef GPT_CONFIG_H
#define GPT_CONFIG_H

#include <jansson.h>
#include <tessera/tessera.h>

#include "flags.h"

/* Sets the model's flags from --init's config, unless that contradicts one that was given. The
 * caller owns `*config`, even after a failure. */
tess_status gpt_read_config(gpt_flags *flags, json_t **config);

/* Writes the model's flags into --export, with what else `config`, which may be NULL, says. */
tess_status gpt_write_config(const gpt_flags *flags, json_t *config);

#endif
