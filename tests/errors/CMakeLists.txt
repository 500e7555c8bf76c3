spool_add_tests(errors)
spool_use_internals(errors)
target_compile_options(test_errors PRIVATE -g)
# A precompiled header that was made without -g cannot be used with it.
set_target_properties(test_errors PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
spool_add_variant(errors debug SPOOL_DEBUG=1)

# One user's program, built in each of the ways that change what a stack shows. It exits with 1
# unless each message ends as its argument says.
function(spool_add_user_program build expected)
  set(target test_errors_${build})
  add_executable(${target} spool/nn/program.cpp)
  target_link_libraries(${target} PRIVATE spool::spool)
  target_compile_options(${target} PRIVATE ${ARGN})
  spool_set_warnings(${target})
  add_dependencies(test_errors ${target})
  add_test(NAME errors_${build} COMMAND ${target} ${expected})
endfunction()

spool_add_user_program(optimised line -O2 -g)
spool_add_user_program(without_g function -O0 -g0)
spool_add_user_program(stripped nothing -O0 -g0)
target_link_options(test_errors_stripped PRIVATE -s)
