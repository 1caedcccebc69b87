/* Saying where a file is damaged. */
#ifndef TESS_IO_FORMATS_DAMAGE_H
#define TESS_IO_FORMATS_DAMAGE_H

#include "io/formats/format.h"

tess_damage tess_damage_of(const tess_entry *entry, tess_run run);

/* "\"w\" is damaged from [0, 0] to [255, 1023]", for a "%s" within one expression. */
typedef struct tess_damage_message {
  char text[TESS_MAX_NAME_BYTES + 512];
} tess_damage_message;
tess_damage_message tess_damage_text(const tess_damage *damage);

/* Collective. Joins the ranks' flags, one for each chunk of the file, and hands each damaged range
 * to the handler. */
void tess_damage_share(const tess_file *file, int64_t *damaged, tess_damage_handler handler,
                       void *argument);

#endif
