# What a job meets on a real cluster: an old NCCL, a full GPU, a stuck communicator, a new card.
set(self_test $<TARGET_FILE:tessera_program> info --self-test)
gpu_test(self-test COMMAND ${launch} 1 auto ${self_test})
if(NOT TESSERA_EMULATED_GPU)
  return()
endif()

set(version TESSERA_EMULATED_NCCL_VERSION)
emulated_test(old-nccl.transport COMMAND ${launch} 4 nccl $<TARGET_FILE:test_gpu_transport>
  ENVIRONMENT ${version}=22501)
emulated_test(old-nccl.groups COMMAND ${launch} 4 nccl $<TARGET_FILE:test_gpu_transport>
  each_mesh_axis* ENVIRONMENT ${version}=22606)
emulated_test(old-nccl.contexts COMMAND ${launch} 3 auto $<TARGET_FILE:test_emulated_choice> a_*
  ENVIRONMENT TESSERA_DEVICE=cpu ${version}=22304)
emulated_test(old-nccl.silence ENVIRONMENT ${version}=22501 TESSERA_TIMEOUT=4
  COMMAND ${fails_with} "rank 0.* tess_.*wait" ${launch} 2 nccl $<TARGET_FILE:test_gpu_fault> silence)

foreach(number 22501 22703)
  emulated_test(abort-together.${number} ENVIRONMENT ${version}=${number}
    COMMAND ${fails_with} "rank 3.*NCCL failed in an all-gather: .*network failure"
    ${launch} 4 nccl $<TARGET_FILE:test_gpu_fault> nccl-network pairs)
  set_tests_properties(emulated.abort-together.${number} PROPERTIES
    FAIL_REGULAR_EXPRESSION "emulated GPU: ")
endforeach()

tessera_test_program(emulated_room PUBLIC SOURCES nccl/room_test.c
  LIBRARIES tessera_emulated_runtime)
emulated_test(nccl-room COMMAND ${launch} 4 nccl $<TARGET_FILE:test_emulated_room>
  ENVIRONMENT TESSERA_EMULATED_MEMORY=134217728 TESSERA_EMULATED_NCCL_MEMORY=4194304
  TESSERA_POISON=0)

# Ranks that no MPI has joined. NCCL is set up over their link, or else the link takes the tiles.
tessera_link_program(gpu_transport SOURCES transport_test.c)
emulated_test(link.transport COMMAND ${socket_launch} 4 2 $<TARGET_FILE:test_gpu_transport_link>
  ENVIRONMENT TESSERA_TRANSPORT=auto ${others_first})
emulated_test(link.staged COMMAND ${socket_launch} 3 1 $<TARGET_FILE:test_array_link>
  ENVIRONMENT TESSERA_TRANSPORT=link ${lazy})

add_library(tessera_faulty_cuda MODULE self_test/faulty_module.c)
target_include_directories(tessera_faulty_cuda PRIVATE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(tessera_faulty_cuda PRIVATE TESSERA_VERSION="${PROJECT_VERSION}"
  SOUND_MODULE="$<TARGET_FILE:tessera_emulated_cuda>")
target_link_libraries(tessera_faulty_cuda PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(tessera_faulty_cuda tessera_emulated_cuda)
emulated_test(self-test COMMAND ${TESSERA_PYTHON} -B ${here}/self_test/self_test_test.py
  ENVIRONMENT TESSERA_CUDA_MODULE=$<TARGET_FILE:tessera_faulty_cuda> TESSERA_TRANSPORT=mpi)
