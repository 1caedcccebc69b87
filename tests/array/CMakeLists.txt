add_library(tessera_test_tiles STATIC tiles.c)
target_link_libraries(tessera_test_tiles PUBLIC tessera_harness tessera_internal)

tessera_suite(array SOURCES context_test.c create_test.c moves_test.c print_test.c scope_test.c
  LIBRARIES tessera_test_tiles tessera_test_draw RANKS 1 2 4 MPI_RANKS 3 GPU_RANKS 1 2 3)
tessera_suite(random_moves SOURCES random_moves_test.c LIBRARIES tessera_test_tiles tessera_test_draw
  RANKS 1 2 3 4 5 6 MPI_RANKS 1 2 3 4 5 6 GPU_RANKS 2 3 4)
tessera_suite(check SOURCES check_test.c LIBRARIES tessera_test_tiles RANKS 3 GPU_RANKS 2)
tessera_test(array.checked RANKS 2 COMMAND $<TARGET_FILE:test_array> ENVIRONMENT TESSERA_CHECK=1)
tessera_test(random_moves.checked RANKS 3 COMMAND $<TARGET_FILE:test_random_moves>
  ENVIRONMENT TESSERA_CHECK=1)
tessera_test_program(profiled PUBLIC SOURCES profiled.c)
tessera_test(profile COMMAND ${TESSERA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/profile_test.py)
tessera_suite(eight_ranks SOURCES eight_ranks_test.c LIBRARIES tessera_test_tiles RANKS 8)

tessera_test_program(large_move PUBLIC SOURCES large_test.c)
foreach(transport auto mpi)
  tessera_test(large_move.${transport} RANKS 2 COMMAND $<TARGET_FILE:test_large_move> LABELS large
    ENVIRONMENT TESSERA_TRANSPORT=${transport} TESSERA_POISON=0)
endforeach()
