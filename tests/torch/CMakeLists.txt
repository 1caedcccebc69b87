if(TARGET tessera_python)
  set(with_manual PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/docs)
  foreach(name state example adapter)
    tessera_test(torch.${name} LABELS torch ENVIRONMENT ${with_manual}
      COMMAND ${TESSERA_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  endforeach()
  foreach(device cpu cuda)
    tessera_test(torch.device.${device} LABELS torch
      ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python TESSERA_DEVICE=${device}
      COMMAND ${TESSERA_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/device_test.py ${device})
  endforeach()
  tessera_test(torch.local_tier LABELS torch ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
    COMMAND ${PROJECT_SOURCE_DIR}/tests/harness/nodes.sh 3
      ${TESSERA_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/local_tier_test.py)
  tessera_test(torch.slurm LABELS torch slurm
    ENVIRONMENT ${with_manual}:${PROJECT_SOURCE_DIR}/tests/slurm
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/slurm/local.sh
      ${TESSERA_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/slurm_test.py)
endif()
