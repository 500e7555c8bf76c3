# These build other projects against this one, which a sanitized library could not link to.
if(NOT SPOOL_SANITIZE)
  add_test(NAME package COMMAND ${CMAKE_COMMAND}
    -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/work
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR} -DCPACK=${CMAKE_CPACK_COMMAND}
    -DHAS_COMMAND=${SPOOL_BUILD_CLI} -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
endif()

# This is never built. It puts the projects in compile_commands.json, for clang-tidy and editors.
file(GLOB project_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/projects/*/*.cpp)
add_library(spool_projects OBJECT EXCLUDE_FROM_ALL ${project_sources})
target_link_libraries(spool_projects PRIVATE spool::spool)

# The sanitizers add symbols of their own.
if(BUILD_SHARED_LIBS AND NOT SPOOL_SANITIZE AND NOT SPOOL_SANITIZE_THREADS)
  set(libraries $<TARGET_FILE:spool>)
  foreach(library spool_distributed spool_image spool_tokenizer)
    if(TARGET ${library})
      list(APPEND libraries $<TARGET_FILE:${library}>)
    endif()
  endforeach()
  add_test(NAME exports WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND
    python3 -B -m tests.package.check_exports ${PROJECT_BINARY_DIR} ${libraries})
  set_tests_properties(exports PROPERTIES SKIP_RETURN_CODE 77)
endif()
