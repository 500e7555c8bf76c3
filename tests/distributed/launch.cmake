# How the tests start a job: on this machine alone, through shared memory, also as root in a
# container and on fewer cores than there are ranks.

set(spool_mpirun ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})

function(spool_set_mpi_properties test)
  set_property(TEST ${test} APPEND PROPERTY LABELS mpi)
  # Two launchers that start together race to make Open MPI's temporary folder.
  set_tests_properties(${test} PROPERTIES RESOURCE_LOCK mpirun TIMEOUT 300)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
    OMP_NUM_THREADS=1
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
    OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_odls_base_sigkill_timeout=0
    OMPI_MCA_pml=ob1 OMPI_MCA_osc=sm OMPI_MCA_btl=self,vader
    OMPI_MCA_btl_vader_single_copy_mechanism=none
    # Open MPI leaks. The run without it still checks our own code.
    LSAN_OPTIONS=detect_leaks=0)
endfunction()
