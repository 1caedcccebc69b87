if(NOT TARGET tessera_python)
  tessera_skipped_test(python.not-built
    "the Python package needs the headers of Python 3.11 or later, and no sanitizers" LABELS python)
  return()
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(python ${TESSERA_PYTHON} -B)
set(path PYTHONPATH=${PROJECT_BINARY_DIR}/python)

foreach(suite array checkpoint)
  foreach(ranks 1 3)
    tessera_test(python.${suite}.${ranks} COMMAND ${python} ${here}/${suite}_test.py ${ranks}
      ENVIRONMENT ${path} LABELS python)
  endforeach()
endforeach()

tessera_test(python.files COMMAND ${python} ${here}/files_test.py ENVIRONMENT ${path} LABELS python)
tessera_test(python.names COMMAND ${python} ${here}/names_test.py ENVIRONMENT ${path} LABELS python)
tessera_test(python.guest COMMAND ${python} ${here}/guest_test.py ENVIRONMENT ${path} LABELS python)
tessera_test(python.snippets COMMAND ${python} ${here}/snippets_test.py
  ENVIRONMENT ${path}:${PROJECT_SOURCE_DIR}/tests/docs LABELS python)
tessera_test(python.dlpack COMMAND ${python} ${here}/dlpack_test.py Host
  ENVIRONMENT ${path} LABELS python)
tessera_test(python.gloo COMMAND ${python} ${here}/framework_test.py torch
  ENVIRONMENT ${path} LABELS python)
tessera_test(python.mpi4py RANKS 3 COMMAND ${python} ${here}/framework_test.py mpi4py
  ENVIRONMENT ${path} LABELS python)

if(TESSERA_HAS_CUDA AND TESSERA_EMULATED_GPU)
  tessera_test(emulated.python.dlpack COMMAND ${python} ${here}/dlpack_test.py Device
    LABELS python emulated-gpu ptx
    ENVIRONMENT ${path} TESSERA_CUDA_MODULE=$<TARGET_FILE:tessera_emulated_cuda>
    TESSERA_TEST_CUDART=$<TARGET_FILE:tessera_emulated_runtime> TESSERA_EMULATED_STREAMS=lazy)
endif()
