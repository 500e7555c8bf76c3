# spool::distributed, which is left out where there is no MPI.

file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/spool/distributed SYMBOLIC)

find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  return()
endif()

add_library(spool_distributed collectives.cpp data_loader.cpp data_parallel.cpp fingerprint.cpp
  held_gradients.cpp job.cpp shared_leaves.cpp transfers.cpp weight_check.cpp)
add_library(spool::distributed ALIAS spool_distributed)
target_link_libraries(spool_distributed
  PUBLIC spool::spool
  PRIVATE MPI::MPI_CXX fmt::fmt Threads::Threads)
# Only MPI's C functions are called.
target_compile_definitions(spool_distributed PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set_target_properties(spool_distributed PROPERTIES
  EXPORT_NAME distributed
  POSITION_INDEPENDENT_CODE ON
  VISIBILITY_INLINES_HIDDEN ON
  INSTALL_RPATH $ORIGIN
  INSTALL_RPATH_USE_LINK_PATH ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
spool_set_warnings(spool_distributed)
spool_limit_exports(spool_distributed)

# An export of its own, so that a program that links only spool::spool needs no MPI.
install(TARGETS spool_distributed EXPORT spool-distributed-targets)
install(EXPORT spool-distributed-targets NAMESPACE spool::
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(FILES collectives.h data_loader.h data_parallel.h distributed.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/distributed)
