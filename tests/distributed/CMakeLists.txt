if(NOT TARGET spool::distributed OR NOT MPIEXEC_EXECUTABLE)
  add_test(NAME distributed COMMAND ${CMAKE_COMMAND} -E echo "skipped: there is no MPI")
  set_tests_properties(distributed PROPERTIES LABELS mpi SKIP_REGULAR_EXPRESSION "skipped")
  return()
endif()

include(launch.cmake)
find_package(MPI QUIET REQUIRED COMPONENTS CXX)

# Without MPI's compiler flags, which the precompiled header was made without.
function(link_with_mpi target)
  target_link_libraries(${target} PRIVATE spool::distributed ${MPI_CXX_LIBRARIES})
  target_include_directories(${target} SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  target_compile_definitions(${target} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

# The same program alone, and as 2 and 3 ranks.
spool_add_tests(distributed)
link_with_mpi(test_distributed)
set_tests_properties(distributed PROPERTIES LABELS mpi)
foreach(ranks 2 3)
  add_test(NAME distributed_${ranks} COMMAND ${spool_mpirun} ${ranks} $<TARGET_FILE:test_distributed>)
  spool_set_mpi_properties(distributed_${ranks})
  set_property(TEST distributed_${ranks} APPEND PROPERTY ENVIRONMENT SPOOL_TEST_RANKS=${ranks})
endforeach()

add_executable(distributed_endings endings/main.cpp)
link_with_mpi(distributed_endings)
spool_set_warnings(distributed_endings)

# A job of 3 ranks that must print `message`, and end with a status that matches `status`.
function(add_ending name message status)
  add_test(NAME distributed_${name} COMMAND sh -c "\"$@\" 2>&1; echo \"status $?\"" sh
    ${spool_mpirun} 3 $<TARGET_FILE:distributed_endings> ${name})
  spool_set_mpi_properties(distributed_${name})
  set_tests_properties(distributed_${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "${message}.*status ${status}")
endfunction()

set(left "rank 1 ended while rank 0 waits for it in")
add_ending(other_shape "rank 0 has float32 .2., but rank 1 has float32 .3." [1-9])
add_ending(throws "bad sample" [1-9])
add_ending(throws_and_catches "${left} DataParallel::backward" [1-9])
add_ending(throws_in_backward "backward cannot be completed: bad sample" [1-9])
add_ending(exits_in_backward "rank 1 stops the job: it ended during DataParallel::backward" [1-9])
add_ending(returns_early "${left} barrier" [1-9])
add_ending(returns_at_once "${left} barrier" [1-9])
add_ending(own_mpi_returns_early "${left} barrier" [1-9])
add_ending(last_step_differs "the last step of a DataParallel.s module left other weights" [1-9])
add_ending(loads_after_training "trained" 0)
add_ending(own_mpi "the sum is 3" 0)
add_ending(starts_a_program "the child is 1 of 1" 0)

# A sanitized library could not be linked to.
if(NOT SPOOL_SANITIZE)
  add_test(NAME distributed_package COMMAND ${CMAKE_COMMAND}
    -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/work
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR} "-DMPIRUN=${spool_mpirun}"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/consumer/check.cmake)
  spool_set_mpi_properties(distributed_package)
endif()
