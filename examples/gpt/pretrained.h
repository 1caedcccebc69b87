/* The weights of a Hugging Face GPT-2 folder. Every call is collective. */
#ifndef GPT_PRETRAINED_H
#define GPT_PRETRAINED_H

#include "model.h"

/* Reads model.safetensors, or the files of its index, straight into the parameters' tiles. */
tess_status gpt_import(const gpt_model *model, const char *folder);

/* Makes the folder if need be, so that one that cannot be written shows before training. */
tess_status gpt_prepare_export(tess_context *ctx, const char *folder);

/* Writes model.safetensors. */
tess_status gpt_export(const gpt_model *model, const char *folder);

#endif
