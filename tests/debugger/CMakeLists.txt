# A core file would hold the sanitizers' terabytes of shadow memory.
if(SPOOL_SANITIZE OR SPOOL_SANITIZE_THREADS)
  return()
endif()

find_program(SPOOL_GDB gdb)
if(NOT SPOOL_GDB)
  add_test(NAME debugger COMMAND ${CMAKE_COMMAND} -E echo "skipped: there is no gdb")
  set_tests_properties(debugger PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

add_executable(debugged program.cpp)
target_link_libraries(debugged PRIVATE spool::spool)
target_compile_options(debugged PRIVATE -g)
spool_set_warnings(debugged)

add_test(NAME debugger COMMAND ${CMAKE_COMMAND} -DGDB=${SPOOL_GDB} -DPROGRAM=$<TARGET_FILE:debugged>
  -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DSHARED=${BUILD_SHARED_LIBS}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
