add_library(tessera_test_folder STATIC test_folder.c)
target_link_libraries(tessera_test_folder PUBLIC tessera_harness)

tessera_suite(optimizer PUBLIC SOURCES optimizer_test.c LIBRARIES tessera_test_folder
  RANKS 1 3 4 MPI_RANKS 2 GPU_RANKS 2)
tessera_suite(micro_batch PUBLIC SOURCES micro_batch_test.c RANKS 1 4 MPI_RANKS 3 GPU_RANKS 4)
tessera_suite(loader PUBLIC SOURCES loader_test.c LIBRARIES tessera_test_folder RANKS 1 2 4)
tessera_suite(manager PUBLIC SOURCES manager_test.c LIBRARIES tessera_test_folder RANKS 1 3)
tessera_suite(preemption SOURCES preemption_test.c LIBRARIES tessera_test_folder RANKS 1 3)

tessera_test_program(saver PUBLIC SOURCES saver.c)
tessera_test(manager.kills
  COMMAND ${TESSERA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/kill_test.py --kills 8)

tessera_test_program(train_check PUBLIC SOURCES check_test.c LIBRARIES tessera_test_folder)
tessera_test(train_check RANKS 2 COMMAND $<TARGET_FILE:test_train_check> ENVIRONMENT TESSERA_CHECK=1)
