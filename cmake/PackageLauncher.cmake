# Run by cpack. dpkg-shlibdeps finds the packages of the libraries that are linked. It misses that of
# MPI's launcher, without which Open MPI does not start even one rank, and that of a BLAS which is
# loaded at run time.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(packages "")
  foreach(needed IN LISTS CPACK_TESSERA_MPIEXEC CPACK_TESSERA_LOADED_BLAS)
    get_filename_component(needed "${needed}" REALPATH)
    execute_process(COMMAND dpkg-query --search "${needed}" OUTPUT_VARIABLE owner ERROR_QUIET)
    if(NOT owner MATCHES "^([a-z0-9.+-]+):")
      message(FATAL_ERROR "No Debian package holds ${needed}, so a .deb cannot depend on it. "
        "Build with the system's MPI and BLAS, or use cmake --install.")
    endif()
    # Each of Debian's threading variants of OpenBLAS will do, and this package picks one.
    string(REGEX REPLACE "^(libopenblas0)-.*" "\\1" package "${CMAKE_MATCH_1}")
    list(APPEND packages ${package})
  endforeach()
  list(JOIN packages ", " CPACK_DEBIAN_TESSERA_PACKAGE_DEPENDS)
endif()
