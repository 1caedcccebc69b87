/* Arrays, values and blocks, as the schedule and the executor see them. */
#include "io/schedule/source.h"

#include "device/staging.h"

void tess_source_clear(tess_entry_source *source) {
  tess_drop(TESS_TAKE(source->array));
  free(TESS_TAKE(source->value));
  for (; source->block_count > 0; source->block_count--) {
    tess_drop(source->blocks[source->block_count - 1].buffer);
  }
  free(TESS_TAKE(source->blocks));
  tess_drop(TESS_TAKE(source->map_owner));
}

tess_move_block tess_source_block(const tess_context *ctx, const tess_entry_source *source,
                                  int64_t index) {
  if (source->array) return tess_array_block(source->array);
  if (source->map) return source->blocks[index];
  return (tess_move_block){.tile = tess_strided_row_major(source->value, source->shape),
                           .dtype = source->entry->dtype,
                           .space = tess_space_of(ctx, TESS_MEMORY_UNPINNED_HOST)};
}

/* Whether the host's threads can take the bytes of each block for those of the file. */
static bool blocks_are_as_in_file(const tess_context *ctx, const tess_entry_source *source,
                                  int64_t count) {
  bool are = source->array ? tess_layout_is_contiguous(&source->array->layout)
                           : source->blocks_are_contiguous;
  for (int64_t i = 0; are && i < count; i++) {
    const tess_move_block block = tess_source_block(ctx, source, i);
    are = block.dtype == source->entry->dtype &&
          (!ctx->device->backend || block.space != TESS_SPACE_DEVICE);
  }
  return are;
}

tess_distribution tess_source_distribution(const tess_context *ctx, const tess_entry_source *source,
                                           bool restores, bool stages) {
  const tess_array *array = source->array;
  const int64_t block_count = source->map ? source->block_count : 1;
  return (tess_distribution){
      .dtype = source->entry->dtype,
      .shape = source->shape,
      .sharding = array && source->holder < 0 ? array->sharding : NULL,
      .map = source->map,
      .map_owner = source->map_owner,
      .holder = source->holder,
      .moves_directly = array && array->dtype == source->entry->dtype &&
                        array->buffer->space != TESS_SPACE_PAGEABLE &&
                        (restores || !array->wrapped),
      .block_count = block_count,
      .works_in_place =
          (!array && !source->map) || (!stages && blocks_are_as_in_file(ctx, source, block_count))};
}
