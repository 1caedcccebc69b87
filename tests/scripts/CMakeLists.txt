foreach(name check_includes setup)
  tessera_test(scripts.${name} COMMAND ${TESSERA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
endforeach()
