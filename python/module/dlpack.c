/* DLPack's capsules, taken and made, in the form of version 1 and in the one before it. */
#include "module.h"

#include <stdlib.h>

/* The layouts that the DLPack specification fixes. */
typedef struct dl_tensor {
  void *data;
  int32_t device_type, device_index;
  int32_t ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides; /* in elements; NULL strides are row-major */
  uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
  dl_tensor tensor;
  void *manager;
  void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(struct dl_versioned *self);
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

_Static_assert(sizeof(dl_tensor) == 48 && sizeof(dl_versioned) == 80, "DLPack's sizes");

enum { READ_ONLY = 1 };
static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned";

/* A capsule that still has one of those names owns its tensor. A consumer renames it. */
static void destroy_capsule(PyObject *capsule) {
  PyObject *kind, *error, *traceback; /* A deleter may run Python code. */
  PyErr_Fetch(&kind, &error, &traceback);
  if (PyCapsule_IsValid(capsule, VERSIONED)) {
    dl_versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    if (managed->deleter) managed->deleter(managed);
  } else if (PyCapsule_IsValid(capsule, LEGACY)) {
    dl_legacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
    if (managed->deleter) managed->deleter(managed);
  }
  PyErr_Restore(kind, error, traceback);
}

static PyObject *strides_of(const dl_tensor *tensor) {
  if (tensor->strides) return tuple_of(tensor->ndim, tensor->strides);
  int64_t strides[TESS_MAX_DIMS];
  for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
    strides[axis] = axis == tensor->ndim - 1 ? 1 : strides[axis + 1] * tensor->shape[axis + 1];
  }
  return tuple_of(tensor->ndim, strides);
}

/* Gives a private capsule that now owns the tensor, and then the tensor's description. */
FUNCTION(dlpack_import) {
  PyObject *capsule;
  PARSE("O", &capsule);
  const bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
  const char *name = versioned ? VERSIONED : LEGACY;
  void *managed = PyCapsule_GetPointer(capsule, name);
  AUTO_OBJECT *owner = managed ? PyCapsule_New(managed, name, destroy_capsule) : NULL;
  if (!owner) return NULL;
  PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");

  const dl_versioned *modern = versioned ? managed : NULL;
  if (modern && modern->major != 1) {
    return none_or_raise(
        tess_fail(TESS_ERROR_UNSUPPORTED, "the array is of DLPack %u, not 1", modern->major));
  }
  const dl_tensor *tensor = modern ? &modern->tensor : &((const dl_legacy *)managed)->tensor;
  if (tensor->ndim < 0 || tensor->ndim > TESS_MAX_DIMS) {
    return none_or_raise(tess_fail(TESS_ERROR_UNSUPPORTED,
                                   "an array has at most %d axes, and not %d", TESS_MAX_DIMS,
                                   tensor->ndim));
  }
  const unsigned long long address = (uintptr_t)tensor->data + tensor->byte_offset;
  return Py_BuildValue("OKiiiNNN", owner, address, tensor->code, tensor->bits, tensor->lanes,
                       tuple_of(tensor->ndim, tensor->shape), strides_of(tensor),
                       PyBool_FromLong(modern && modern->flags & READ_ONLY));
}

typedef struct exported_tensor {
  union {
    dl_legacy legacy;
    dl_versioned versioned;
  };
  tess_shape shape, strides;
  PyObject *owner;
} exported_tensor;

/* A consumer may call it from any thread, and even after the interpreter has ended. */
static void delete_exported(exported_tensor *exported) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(exported->owner);
    PyGILState_Release(gil);
  }
  free(exported);
}

static void delete_legacy(dl_legacy *self) { delete_exported(self->manager); }
static void delete_versioned(dl_versioned *self) { delete_exported(self->manager); }

FUNCTION(dlpack_export) {
  exported_tensor given = {0};
  dl_tensor tensor = {.lanes = 1};
  int versioned;
  PARSE("OO&(ii)(bb)O&O&p", &given.owner, POINTER(tensor.data), &tensor.device_type,
        &tensor.device_index, &tensor.code, &tensor.bits, SHAPE(given.shape), SHAPE(given.strides),
        &versioned);
  exported_tensor *exported = malloc(sizeof *exported);
  if (!exported) return PyErr_NoMemory();
  *exported = given;
  Py_INCREF(exported->owner);
  tensor.ndim = exported->shape.ndim;
  tensor.shape = exported->shape.dims;
  tensor.strides = exported->strides.dims;
  if (versioned) {
    exported->versioned = (dl_versioned){1, 1, exported, delete_versioned, READ_ONLY, tensor};
  } else {
    exported->legacy = (dl_legacy){tensor, exported, delete_legacy};
  }
  PyObject *capsule = PyCapsule_New(exported, versioned ? VERSIONED : LEGACY, destroy_capsule);
  if (!capsule) delete_exported(exported);
  return capsule;
}

PyMethodDef dlpack_functions[] = {ROW(dlpack_import), ROW(dlpack_export), {NULL}};
