foreach(name check_includes make_tokens setup)
  tessera_test(scripts.${name} COMMAND ${TESSERA_PYTHON} -B
    ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
endforeach()
