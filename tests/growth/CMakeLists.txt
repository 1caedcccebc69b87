# Valgrind cannot run a program that has AddressSanitizer.
if(NOT TESSERA_SANITIZE)
  tessera_test_program(growth PUBLIC SOURCES work.c)
  tessera_test(growth COMMAND ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/growth_test.py
    $<TARGET_FILE:test_growth>)
endif()
