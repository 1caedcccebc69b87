if(NOT TARGET tessera_python)
  tessera_test(python.not-built COMMAND sh -c "exit 77" LABELS python)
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
