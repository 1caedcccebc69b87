/* Packing boxes, and streaming ordinary host memory to and from a GPU through pinned buffers. */
#include "device/staging.h"

#include <string.h>

#include "core/integer.h"

enum { CHUNK_BYTES = 16 << 20 };

tess_strided tess_strided_of(void *data, const tess_layout *layout) {
  tess_strided tile = {.data = data};
  memcpy(tile.strides, layout->strides, sizeof tile.strides);
  return tile;
}

tess_strided tess_strided_row_major(void *data, tess_shape shape) {
  const tess_layout layout = tess_layout_row_major(shape);
  return tess_strided_of(data, &layout);
}

bool tess_strided_is_contiguous(const tess_strided *tile, tess_shape shape) {
  tess_layout layout = {.shape = shape};
  memcpy(layout.strides, tile->strides, sizeof layout.strides);
  return tess_layout_is_contiguous(&layout);
}

int tess_pack(const tess_packing *packing, tess_copy *copies) {
  tess_box boxes[TESS_MAX_RANGE_BOXES];
  const int count = tess_range_boxes(packing->shape, packing->start, packing->stop, boxes);
  const int64_t packed_size = packing->packed_size ? packing->packed_size : packing->element_size;
  char *packed = packing->packed;
  for (int i = 0; i < count; i++) {
    const tess_shape shape = boxes[i].shape;
    copies[i] = (tess_copy){.shape = shape,
                            .target = tess_strided_row_major(packed, shape),
                            .source = tess_strided_at(&packing->box, shape.ndim, boxes[i].origin,
                                                      packing->element_size)};
    packed += tess_shape_count(shape) * packed_size;
  }
  return count;
}

int tess_unpack(const tess_packing *packing, tess_copy *copies) {
  const int count = tess_pack(packing, copies);
  for (int i = 0; i < count; i++) {
    copies[i] =
        (tess_copy){copies[i].shape, .target = copies[i].source, .source = copies[i].target};
  }
  return count;
}

static void stream(tess_device *device, int64_t element_size, const tess_copy *box, bool uploads) {
  if (!device->backend) {
    device->kernels->copy(device->compute, element_size, box, 1);
    return;
  }
  const int64_t count = tess_shape_count(box->shape);
  const int64_t chunk = CHUNK_BYTES / element_size;
  const tess_kernels *packer = uploads ? device->host_kernels : device->kernels;
  const tess_kernels *unpacker = uploads ? device->kernels : device->host_kernels;
  for (int64_t start = 0; start < count; start += chunk) {
    const int64_t stop = tess_least(start + chunk, count);
    TESS_AUTO(tess_buffer)
    pinned = tess_buffer_create(device, TESS_SPACE_PINNED, (stop - start) * element_size);
    tess_packing packing = {box->shape, box->source, start, stop, pinned->data, element_size};
    tess_copy copies[TESS_MAX_RANGE_BOXES];
    packer->copy(uploads ? NULL : device->compute, element_size, copies,
                 tess_pack(&packing, copies));
    if (!uploads) tess_device_finish(device);
    packing.box = box->target;
    unpacker->copy(uploads ? device->compute : NULL, element_size, copies,
                   tess_unpack(&packing, copies));
  }
}

void tess_device_upload(tess_device *device, int64_t element_size, const tess_copy *box) {
  stream(device, element_size, box, true);
}

void tess_device_download(tess_device *device, int64_t element_size, const tess_copy *box) {
  stream(device, element_size, box, false);
}
