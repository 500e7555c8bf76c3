# These build other projects against this one, which a sanitized library could not link to.
if(NOT SPOOL_SANITIZE)
  add_test(NAME package COMMAND ${CMAKE_COMMAND}
    -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/work
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR} -DCPACK=${CMAKE_CPACK_COMMAND}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
endif()
