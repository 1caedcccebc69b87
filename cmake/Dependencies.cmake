# The outside libraries, gathered in TESSERA_DEPENDENCIES. Nothing is downloaded.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI 3 REQUIRED COMPONENTS C)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "Tessera needs a parallel HDF5, such as Debian's libhdf5-openmpi-dev")
endif()

# mpi_sonames(RESULT SONAME|NEEDED file...): the MPI libraries that the files are, or need.
function(mpi_sonames result tag)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${ARGN} OUTPUT_VARIABLE headers ERROR_QUIET)
  string(REGEX MATCHALL "${tag} +libmpi(ch)?\\.so[.0-9]*" names "${headers}")
  list(TRANSFORM names REPLACE "${tag} +" "")
  set(${result} "${names}" PARENT_SCOPE)
endfunction()

# An HDF5 of another MPI links without complaint, and crashes when it is handed a communicator.
mpi_sonames(mpi_found SONAME ${MPI_C_LIBRARIES})
mpi_sonames(mpi_of_hdf5 NEEDED ${HDF5_C_LIBRARIES})
if(mpi_found AND mpi_of_hdf5 AND NOT mpi_of_hdf5 IN_LIST mpi_found)
  message(FATAL_ERROR "The HDF5 in ${HDF5_C_INCLUDE_DIRS} was built with ${mpi_of_hdf5}, but "
    "${MPI_C_COMPILER} gives ${mpi_found}. Set HDF5_ROOT and MPI_HOME to a pair that match, in a "
    "new build folder.")
endif()

set(TESSERA_BLAS openblas CACHE STRING "The pkg-config name of a library with CBLAS")
pkg_check_modules(CBLAS REQUIRED IMPORTED_TARGET ${TESSERA_BLAS})
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)

find_path(RANDOM123_INCLUDE_DIR Random123/philox.h HINTS ENV CPATH ENV C_INCLUDE_PATH REQUIRED)
add_library(Random123 INTERFACE IMPORTED)
target_include_directories(Random123 INTERFACE ${RANDOM123_INCLUDE_DIR})

set(TESSERA_DEPENDENCIES MPI::MPI_C HDF5::HDF5 PkgConfig::CBLAS PkgConfig::XXHASH
  PkgConfig::JANSSON PkgConfig::PROTOBUF_C Random123 Threads::Threads ${CMAKE_DL_LIBS} m)
