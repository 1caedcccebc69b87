add_library(tessera_test_files OBJECT files.c)
target_link_libraries(tessera_test_files PUBLIC tessera_test_draw tessera_internal)
set(files LIBRARIES tessera_test_files)

tessera_unit(io_schedule SOURCES schedule_test.c LIBRARIES tessera_test_draw)
tessera_unit(io_many_ranks SOURCES many_ranks_test.c)
tessera_suite(io_blocks SOURCES blocks_test.c ../move/blocks.c LIBRARIES tessera_test_files tessera_test_tiles
  RANKS 1 4 GPU_RANKS 3 LINK_RANKS 3)
# With little scratch the ranks must agree on how each round is sliced.
tessera_test(io_blocks.sliced RANKS 3 COMMAND $<TARGET_FILE:test_io_blocks> "any_blocks*"
  ENVIRONMENT TESSERA_SCRATCH_BYTES=65536 TESSERA_CHECK=1)
tessera_suite(io_many_entries SOURCES many_entries_test.c ${files} RANKS 2 LINK_RANKS 3)
tessera_unit(io_index SOURCES index_test.c)
tessera_unit(io_thread_pool SOURCES thread_pool_test.c)
tessera_suite(io_round_trip SOURCES round_trip_test.c ${files}
  RANKS 1 4 MPI_RANKS 3 GPU_RANKS 1 3 LINK_RANKS 4)
tessera_suite(io_restore SOURCES restore_test.c ${files} RANKS 1 3 GPU_RANKS 2 LINK_RANKS 3)
tessera_suite(io_rank_count SOURCES rank_count_test.c mpi_communicator_test.c ${files}
  RANKS 4 LINK_RANKS 4)
tessera_suite(io_background SOURCES background_test.c ${files}
  RANKS 2 MPI_RANKS 3 GPU_RANKS 2 LINK_RANKS 3)
tessera_suite(io_damage SOURCES damage_test.c ${files} RANKS 1 3 GPU_RANKS 2 LINK_RANKS 3)
tessera_suite(io_device SOURCES device_test.c ${files} GPU_RANKS 1 3)
tessera_suite(io_file SOURCES file_test.c ${files} RANKS 2 LINK_RANKS 2)
tessera_suite(io_bytes SOURCES bytes_test.c ${files} RANKS 1 3 GPU_RANKS 2 LINK_RANKS 3)
tessera_suite(io_rows SOURCES rows_test.c LIBRARIES tessera_test_files tessera_test_tiles
  RANKS 1 4 GPU_RANKS 3 LINK_RANKS 3)
tessera_suite(io_attributes SOURCES attributes_test.c ${files} RANKS 3)
tessera_suite(io_views SOURCES views_test.c ${files} RANKS 1 3 GPU_RANKS 2 LINK_RANKS 3)
tessera_suite(io_agreement SOURCES agreement_test.c ${files} RANKS 3 LINK_RANKS 3)
tessera_suite(io_neighbours SOURCES neighbours_test.c ${files} RANKS 2)

# Its imitation of MPI-IO's drivers must be seen by HDF5 too.
tessera_suite(io_striping SOURCES striping_test.c ${files} RANKS 2)
set_target_properties(test_io_striping PROPERTIES ENABLE_EXPORTS ON)
tessera_test(io_striping.romio RANKS 2 COMMAND $<TARGET_FILE:test_io_striping> "*romio*"
  ENVIRONMENT OMPI_MCA_io=^ompio)

# Its stand-ins for the system's calls must be seen by MPI and HDF5 too.
tessera_suite(io_fault SOURCES fault_test.c failing_disk.c mpi_failing_disk.c ${files}
  RANKS 2 LINK_RANKS 2)
set_target_properties(test_io_fault test_io_fault_link PROPERTIES ENABLE_EXPORTS ON)
tessera_suite(io_commit SOURCES commit_test.c failing_disk.c ${files}
  RANKS 1 3 GPU_RANKS 2 LINK_RANKS 3)
tessera_unit(io_local_file SOURCES local_file_test.c failing_disk.c failing_memory.c)
set_target_properties(test_io_local_file PROPERTIES ENABLE_EXPORTS ON)

# A fork shares none of a pool that is private. The run on two ranks reads what the first found.
tessera_test_program(io_allocation SOURCES allocation_test.c allocation_job.c failing_memory.c
  LIBRARIES tessera_test_folder)
set_target_properties(test_io_allocation PROPERTIES ENABLE_EXPORTS ON)
set(sites SURVIVED_SITES=${CMAKE_CURRENT_BINARY_DIR}/survived_sites)
tessera_test(io_allocation.1 RANKS 1 COMMAND $<TARGET_FILE:test_io_allocation>
  ENVIRONMENT ${sites} TESSERA_TRANSPORT=mpi)
tessera_test(io_allocation.2 RANKS 2 COMMAND $<TARGET_FILE:test_io_allocation> ENVIRONMENT ${sites})
set_tests_properties(io_allocation.1 PROPERTIES FIXTURES_SETUP survived_sites)
set_tests_properties(io_allocation.2 PROPERTIES FIXTURES_REQUIRED survived_sites)

tessera_test_program(io_returned_allocation SOURCES returned_allocation_test.c allocation_job.c
  failing_memory.c LIBRARIES tessera_test_folder MPI::MPI_C)
set_target_properties(test_io_returned_allocation PROPERTIES ENABLE_EXPORTS ON)
set(returned COMMAND $<TARGET_FILE:test_io_returned_allocation> ENVIRONMENT MALLOC_PERTURB_=165)
tessera_test(io_returned_allocation.1 RANKS 1 ${returned})
tessera_test(io_returned_allocation.2 RANKS 2 ${returned} SITE_STRIDE=16)

tessera_test_program(io_large SOURCES large_test.c ${files})
tessera_test(io_large RANKS 2 COMMAND $<TARGET_FILE:test_io_large> LABELS large)

tessera_test_program(io_sample PUBLIC SOURCES sample.c)
tessera_test(io_format COMMAND ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/format_test.py)
