/* What the parts of the module tessera._core share. It mirrors the public C API call for call, with
 * handles and addresses as ints. python/tessera/_session.py has the rules that make that safe. */
#ifndef TESS_PYTHON_MODULE_H
#define TESS_PYTHON_MODULE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <tessera/tessera.h>

extern PyMethodDef array_functions[], context_functions[], dlpack_functions[], file_functions[],
    manager_functions[], operation_functions[], sharding_functions[], state_functions[];

/* A function of the module, and its row in one of those tables. */
#define FUNCTION(name) \
  static PyObject *py_##name(PyObject *module __attribute__((unused)), PyObject *arguments)
#define ROW(name) \
  { #name, py_##name, METH_VARARGS, NULL }
#define PARSE(...) \
  if (!PyArg_ParseTuple(arguments, __VA_ARGS__)) return NULL

#define WITHOUT_GIL(call)                       \
  ({                                            \
    PyThreadState *saved = PyEval_SaveThread(); \
    __auto_type outcome = (call);               \
    PyEval_RestoreThread(saved);                \
    outcome;                                    \
  })

/* Each makes a call without the GIL, and raises its failure. The first gives None, the second a
 * handle that outlasts any scope, and the third goes on. */
#define STATUS(call) none_or_raise(WITHOUT_GIL(call))
#define HANDLE(call) handle_or_raise(WITHOUT_GIL(call))
#define REQUIRE(call) \
  if (WITHOUT_GIL(call) != TESS_OK) return raise_failure()

/* The function for a call that takes one handle, and gives a status. */
#define ON_HANDLE(name)                 \
  FUNCTION(name) {                      \
    void *handle;                       \
    PARSE("O&", POINTER(handle));       \
    return STATUS(tess_##name(handle)); \
  }

PyObject *raise_failure(void);
PyObject *none_or_raise(tess_status status);
PyObject *handle_or_raise(void *handle);

static inline void drop_object(PyObject **object) { Py_XDECREF(*object); }
static inline void drop_memory(void *pointer) { PyMem_Free(*(void **)pointer); }
#define AUTO_OBJECT __attribute__((cleanup(drop_object))) PyObject
#define AUTO_MEMORY __attribute__((cleanup(drop_memory)))

/* Converters for "O&". Any list with a number for each axis is read as a tess_shape. None gives -1
 * axes, and then numbers_of gives NULL. */
int to_pointer(PyObject *object, void *pointer);
int to_shape(PyObject *object, void *result);
#define POINTER(variable) to_pointer, &(variable)
#define SHAPE(variable) to_shape, &(variable)

static inline const int64_t *numbers_of(const tess_shape *list) {
  return list->ndim < 0 ? NULL : list->dims;
}

/* Raises unless the list is None, or has that many numbers. */
bool has_axes(const tess_shape *list, int ndim, const char *what);

/* A dict with the fields of tess_save_options. The result borrows its values. */
int to_save_options(PyObject *settings, void *result);

PyObject *tuple_of(int count, const int64_t *numbers);
/* None for NULL. A file's text may be any bytes. */
PyObject *text_of(const char *text);

/* Within a callback of the library's, with the GIL: the status for what a Python call returned.
 * That is None, a status and its message, or NULL with an exception. It takes the reference. */
tess_status status_of_result(PyObject *result);

#endif
