# Fuzz targets. Each always builds as an ordinary test that replays the inputs kept for it.
# scripts/fuzz.sh looks for new ones. When it finds one, fix the fault, and keep the file in inputs/
# under a name that says why.
option(TESSERA_FUZZ "Build the libFuzzer programs; needs Clang and TESSERA_SANITIZE" OFF)
if(TESSERA_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID MATCHES Clang OR NOT TESSERA_SANITIZE)
    message(FATAL_ERROR "TESSERA_FUZZ needs CC=clang and -DTESSERA_SANITIZE=ON")
  endif()
  foreach(target tessera_objects tessera-gpt_program)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  # The kernels that do arithmetic parse nothing, and would take most of the build's time.
  foreach(level IN LISTS cpu_levels)
    foreach(dtype bool i32 i64 f32 f64)
      target_compile_options(tessera_cpu_${level}_${dtype} PRIVATE -O0 -fno-sanitize=all)
    endforeach()
  endforeach()
endif()

# The parts of the programs that a target needs.
set(slice_sources ../../src/cli/slice.c ../../src/cli/words.c)
set(metrics_sources ../../src/cli/metrics.c)
set(model_config_sources "$<FILTER:$<TARGET_OBJECTS:tessera-gpt_program>,EXCLUDE,/main\\.c>")
set(trainer_lists_sources ${model_config_sources})

# tessera_fuzz(NAME): NAME.c defines what target.h declares, and inputs/NAME/ has its inputs.
function(tessera_fuzz name)
  tessera_test_program(fuzz_${name} SOURCES ${name}.c ${${name}_sources} replay.c)
  tessera_test(fuzz_${name}
    COMMAND $<TARGET_FILE:test_fuzz_${name}> ${CMAKE_CURRENT_SOURCE_DIR}/inputs/${name})
  if(TESSERA_FUZZ)
    add_executable(fuzz_${name} ${name}.c ${${name}_sources})
    target_include_directories(fuzz_${name} PRIVATE ..)
    target_link_libraries(fuzz_${name} PRIVATE tessera_internal -fsanitize=fuzzer)
    target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()

# Every folder of inputs is a target.
file(GLOB names RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/inputs CONFIGURE_DEPENDS inputs/*)
foreach(name IN LISTS names)
  tessera_fuzz(${name})
endforeach()

# These link the objects of tessera-gpt.
foreach(name model_config trainer_lists)
  add_dependencies(test_fuzz_${name} tessera-gpt_program)
  if(TESSERA_FUZZ)
    add_dependencies(fuzz_${name} tessera-gpt_program)
  endif()
endforeach()
