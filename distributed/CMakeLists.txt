# spool::distributed, which is left out where there is no MPI.

file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/spool/distributed SYMBOLIC)

include(dependencies.cmake)
if(NOT spool_distributed_FOUND)
  return()
endif()

spool_add_component(distributed collectives.cpp data_loader.cpp data_parallel.cpp fingerprint.cpp
  held_gradients.cpp job.cpp shared_leaves.cpp transfers.cpp weight_check.cpp)
target_link_libraries(spool_distributed PRIVATE MPI::MPI_CXX)
# Only MPI's C functions are called.
target_compile_definitions(spool_distributed PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
install(FILES collectives.h data_loader.h data_parallel.h distributed.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/distributed)
