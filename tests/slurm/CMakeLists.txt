tessera_test_program(slurm_stall PUBLIC SOURCES stall.c)

set(command ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/jobs_test.py)
tessera_test(slurm_srun COMMAND ${command} Srun LABELS slurm)
tessera_test(slurm_mpirun COMMAND ${command} Mpirun LABELS slurm)
# SLURM looks at time limits only every 30 seconds.
tessera_test(slurm_time_limit COMMAND ${command} TimeLimit LABELS slurm large)

tessera_test(batch_scripts
  COMMAND ${TESSERA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/shared_lines_test.py)
