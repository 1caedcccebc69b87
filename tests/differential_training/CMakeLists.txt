tessera_test_program(training_runs PUBLIC SOURCES runs.c model.c
  LIBRARIES MPI::MPI_C PkgConfig::JANSSON)
tessera_test(differential_training
  COMMAND ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/training_test.py)
