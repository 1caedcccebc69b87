tessera_test(examples COMMAND ${TESSERA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.py)
