# These programs spend their time inside the library, so optimising them would only slow the build.
add_compile_options(-O0)

# What plain ./run builds.
foreach(program make_houses train_images)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE spool::spool fmt::fmt)
  spool_set_warnings(${program})
endforeach()

# What the chapters share, with one precompiled header for all of them.
add_library(spool_book STATIC support/book.cpp)
target_link_libraries(spool_book PUBLIC spool::spool fmt::fmt)
target_compile_definitions(spool_book PUBLIC BOOK_OUTPUT="${CMAKE_CURRENT_BINARY_DIR}/output")
spool_set_warnings(spool_book)
spool_precompile(spool_book <spool/spool.h> <spool/fmt.h> <sstream>)

file(GLOB chapters CONFIGURE_DEPENDS [0-9][0-9]_*.cpp)
foreach(source IN LISTS chapters)
  cmake_path(GET source STEM chapter)
  set(launcher "")
  set(library "")
  if(chapter STREQUAL "13_processes")
    if(NOT TARGET spool::distributed)
      continue()
    endif()
    set(launcher ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2)
    set(library spool::distributed)
  elseif(chapter STREQUAL "16_denoising")
    if(NOT TARGET spool::image)
      continue()
    endif()
    set(library spool::image)
  endif()

  add_executable(${chapter} ${source})
  target_link_libraries(${chapter} PRIVATE spool_book ${library})
  spool_set_warnings(${chapter})
  target_precompile_headers(${chapter} REUSE_FROM spool_book)

  if(SPOOL_BUILD_TESTS)
    add_test(NAME tutorial_${chapter} COMMAND ${launcher} $<TARGET_FILE:${chapter}> --quick)
    set_tests_properties(tutorial_${chapter} PROPERTIES LABELS tutorial SKIP_RETURN_CODE 77)
    if(launcher)
      include(${PROJECT_SOURCE_DIR}/tests/distributed/launch.cmake)
      spool_set_mpi_properties(tutorial_${chapter})
    endif()
  endif()
endforeach()

if(SPOOL_BUILD_TESTS AND SPOOL_BUILD_CLI)
  add_test(NAME tutorial_houses COMMAND make_houses synthetic_houses.csv)
  set_tests_properties(tutorial_houses PROPERTIES FIXTURES_SETUP houses LABELS tutorial)

  # The prices have a noise of 12,000 around a spread of 90,000.
  add_test(NAME tutorial_regressor COMMAND spool_cli train synthetic_houses.csv --target price)
  set_tests_properties(tutorial_regressor PROPERTIES FIXTURES_REQUIRED houses LABELS tutorial
    PASS_REGULAR_EXPRESSION "held-out RMSE [12][0-9][0-9][0-9][0-9](\\.[0-9]+)?\n$")

  add_test(NAME tutorial_classifier COMMAND spool_cli train synthetic_houses.csv --target District)
  set_tests_properties(tutorial_classifier PROPERTIES FIXTURES_REQUIRED houses LABELS tutorial
    PASS_REGULAR_EXPRESSION "held-out accuracy 0\\.[89][0-9]+\n$")
endif()
