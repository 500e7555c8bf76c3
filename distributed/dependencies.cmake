find_package(MPI QUIET COMPONENTS CXX)
set(spool_distributed_FOUND ${MPI_CXX_FOUND})
