# The GPU back end: under emulation (the label emulated-gpu), and on a GPU (the label gpu).
if(NOT TESSERA_HAS_CUDA)
  tessera_test(gpu.not-built COMMAND sh -c "exit 77" LABELS gpu)
  tessera_test(emulated.not-built COMMAND sh -c "exit 77" LABELS emulated-gpu)
  return()
endif()

foreach(folder runtime nccl threads cublas kernels)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(TARGET tessera_emulated_kernels)
  tessera_module(tessera_emulated_cuda tessera-emulated-cuda tessera_emulated_kernels
    tessera_emulated_cublas tessera_emulated_nccl tessera_emulated_runtime)
endif()
