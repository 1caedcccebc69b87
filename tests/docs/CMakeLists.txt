set(compiler ${CMAKE_C_COMPILER})
if(TESSERA_SANITIZE)
  list(APPEND compiler -fsanitize=address,undefined)
endif()
foreach(folder IN LISTS CUDAToolkit_INCLUDE_DIRS MPI_C_INCLUDE_DIRS)
  list(APPEND compiler -isystem ${folder})
endforeach()
tessera_test(manual
  COMMAND ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/manual_test.py $<TARGET_FILE:tessera> ${compiler})

if(TARGET tessera_python)
  tessera_test(manual.python LABELS python ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
    COMMAND ${TESSERA_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/python_test.py)
endif()

set(command ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/shell_test.py)
if(PROJECT_IS_TOP_LEVEL AND NOT TESSERA_SANITIZE)
  tessera_test(manual.shell COMMAND ${command}
    ENVIRONMENT TESSERA_BUILD=${PROJECT_BINARY_DIR} TESSERA_CMAKE=${CMAKE_COMMAND}
      CC=${CMAKE_C_COMPILER} MPICC=${MPI_C_COMPILER})
  tessera_test(manual.shellcheck COMMAND ${command} shellcheck)
endif()
