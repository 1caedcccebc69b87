# find_package(Tessera) gives the target Tessera::tessera.
include("${CMAKE_CURRENT_LIST_DIR}/TesseraTargets.cmake")
