/* The module itself, and the conversions that its parts share. */
#include "module.h"

#include <string.h>

static PyObject *error_from_status; /* tessera._errors.from_status */

PyObject *raise_failure(void) {
  const int status = (int)tess_last_status();
  AUTO_OBJECT *error =
      PyObject_CallFunction(error_from_status, "iN", status, text_of(tess_last_error()));
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  return NULL;
}

PyObject *none_or_raise(tess_status status) {
  return status == TESS_OK ? Py_NewRef(Py_None) : raise_failure();
}

PyObject *handle_or_raise(void *handle) {
  return handle && tess_keep(handle) == TESS_OK ? PyLong_FromVoidPtr(handle) : raise_failure();
}

int to_pointer(PyObject *object, void *pointer) {
  void *address = PyLong_AsVoidPtr(object);
  memcpy(pointer, &address, sizeof address);
  return address || !PyErr_Occurred();
}

int to_shape(PyObject *object, void *result) {
  tess_shape *shape = result;
  *shape = (tess_shape){.ndim = -1};
  if (object == Py_None) return true;
  AUTO_OBJECT *items = PySequence_Tuple(object);
  if (!items) return false;
  const Py_ssize_t count = PyTuple_Size(items);
  if (count > TESS_MAX_DIMS) {
    tess_fail(TESS_ERROR_UNSUPPORTED, "an array has at most %d axes, and not %zd", TESS_MAX_DIMS,
              count);
    raise_failure();
    return false;
  }
  shape->ndim = (int)count;
  for (int axis = 0; axis < count; axis++) {
    shape->dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(items, axis));
    if (PyErr_Occurred()) return false;
  }
  return true;
}

bool has_axes(const tess_shape *list, int ndim, const char *what) {
  if (list->ndim < 0 || list->ndim == ndim) return true;
  tess_fail(TESS_ERROR_ARGUMENT, "%s has %d numbers, for %d axes", what, list->ndim, ndim);
  raise_failure();
  return false;
}

PyObject *tuple_of(int count, const int64_t *numbers) {
  AUTO_OBJECT *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (!number || PyTuple_SetItem(tuple, i, number) != 0) return NULL;
  }
  return Py_XNewRef(tuple);
}

PyObject *text_of(const char *text) {
  if (!text) Py_RETURN_NONE;
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

static tess_status fail_with(tess_status status, PyObject *text) {
  AUTO_OBJECT *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
  PyErr_Clear();
  return tess_fail(status, "%s", bytes ? PyBytes_AsString(bytes) : "an exception without a text");
}

tess_status status_of_result(PyObject *result) {
  AUTO_OBJECT *taken = result;
  if (taken == Py_None) return TESS_OK;
  int status;
  PyObject *message;
  if (taken && PyArg_ParseTuple(taken, "iU", &status, &message)) return fail_with(status, message);
  AUTO_OBJECT *kind = NULL;
  AUTO_OBJECT *error = NULL;
  AUTO_OBJECT *traceback = NULL;
  PyErr_Fetch(&kind, &error, &traceback);
  PyErr_NormalizeException(&kind, &error, &traceback);
  AUTO_OBJECT *text = PyObject_Repr(error);
  return fail_with(TESS_ERROR_ARGUMENT, text);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tessera._core", .m_size = -1};
  PyMethodDef *const tables[] = {array_functions,    context_functions, dlpack_functions,
                                 file_functions,     manager_functions, operation_functions,
                                 sharding_functions, state_functions};
  AUTO_OBJECT *errors = PyImport_ImportModule("tessera._errors");
  error_from_status = errors ? PyObject_GetAttrString(errors, "from_status") : NULL;
  AUTO_OBJECT *module = error_from_status ? PyModule_Create(&definition) : NULL;
  for (size_t i = 0; module && i < sizeof tables / sizeof *tables; i++) {
    if (PyModule_AddFunctions(module, tables[i]) != 0) return NULL;
  }
  return Py_XNewRef(module);
}
