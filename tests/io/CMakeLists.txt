tessera_unit(io_deal SOURCES deal_test.c LIBRARIES tessera_test_draw)
tessera_unit(io_index SOURCES index_test.c)
tessera_test_program(io_sample PUBLIC SOURCES sample.c)
tessera_test(io_format COMMAND ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/format_test.py)
