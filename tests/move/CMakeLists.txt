tessera_suite(moves SOURCES moves_test.c LIBRARIES tessera_test_tiles
  RANKS 1 2 4 MPI_RANKS 3 4 GPU_RANKS 1 2 3 LINK_RANKS 2 4)
tessera_test(moves.checked RANKS 2 COMMAND $<TARGET_FILE:test_moves> ENVIRONMENT TESSERA_CHECK=1)
tessera_suite(random_moves SOURCES random_moves_test.c LIBRARIES tessera_test_tiles tessera_test_draw
  RANKS 1 2 3 4 5 6 MPI_RANKS 1 2 3 4 5 6 GPU_RANKS 2 3 4 LINK_RANKS 3 5)
tessera_test(random_moves.checked RANKS 3 COMMAND $<TARGET_FILE:test_random_moves>
  ENVIRONMENT TESSERA_CHECK=1)
tessera_suite(transfer SOURCES transfer_test.c random_transfers_test.c halo_exchange_test.c
  block_cyclic_test.c blocks.c LIBRARIES tessera_test_tiles tessera_test_draw
  RANKS 1 3 5 MPI_RANKS 2 4 GPU_RANKS 1 2 3 4 LINK_RANKS 4)
tessera_test(transfer.checked RANKS 3 COMMAND $<TARGET_FILE:test_transfer>
  ENVIRONMENT TESSERA_CHECK=1)
tessera_suite(two_levels SOURCES two_levels_test.c LIBRARIES tessera_test_tiles RANKS 6 LINK_RANKS 6)
tessera_suite(eight_ranks SOURCES eight_ranks_test.c LIBRARIES tessera_test_tiles RANKS 8)

tessera_test_program(large_move PUBLIC SOURCES large_test.c)
foreach(transport auto mpi)
  tessera_test(large_move.${transport} RANKS 2 COMMAND $<TARGET_FILE:test_large_move> LABELS large
    ENVIRONMENT TESSERA_TRANSPORT=${transport} TESSERA_POISON=0)
endforeach()

# Each of these benchmarks fails unless its result is that of plain MPI, or of ScaLAPACK.
tessera_test(peers.halo RANKS 4 COMMAND $<TARGET_FILE:bench_halo> 9)
tessera_test(peers.pencils RANKS 3 COMMAND $<TARGET_FILE:bench_pencils> 12)
if(TARGET bench_block_cyclic)
  tessera_test(peers.block_cyclic RANKS 4 COMMAND $<TARGET_FILE:bench_block_cyclic> 600)
else()
  tessera_skipped_test(peers.block_cyclic "no ScaLAPACK is installed for this MPI")
endif()
