# Uses this build as its users do: from the CPack archive, and through FetchContent. matrix.sh also
# builds the library again, with each compiler, shared and static.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${WORK})
run(${CPACK} --config ${BUILD}/CPackConfig.cmake -G TGZ -B ${WORK} -D CPACK_PACKAGE_FILE_NAME=prefix)
file(ARCHIVE_EXTRACT INPUT ${WORK}/prefix.tar.gz DESTINATION ${WORK})

set(configure ${CMAKE_COMMAND} -S ${SOURCE}/tests/package/consumer -G ${GENERATOR}
  -DCMAKE_CXX_COMPILER=${COMPILER})
run(${configure} -B ${WORK}/installed -DCMAKE_PREFIX_PATH=${WORK}/prefix)
run(${CMAKE_COMMAND} --build ${WORK}/installed)
run(${WORK}/installed/train)

# Building the library a second time would take minutes, so this only configures.
run(${configure} -B ${WORK}/fetched -DGIT_URL=unused -DFETCHCONTENT_SOURCE_DIR_SPOOL=${SOURCE}
  -DSPOOL_CUDA=OFF)

# Installed headers stay light, and those in folders need nothing but the standard library.
file(GLOB_RECURSE headers ${WORK}/prefix/include/spool/*.h)
list(FILTER headers INCLUDE REGEX "/include/spool/.+/")
foreach(header IN LISTS headers)
  file(STRINGS ${header} includes REGEX "^#include")
  list(FILTER includes EXCLUDE REGEX "<spool/")
  list(FILTER includes INCLUDE REGEX "[./]|<(sstream|filesystem|ranges|chrono|random)>")
  if(includes OR IS_SYMLINK ${header})
    message(FATAL_ERROR "${header} is a link, or has a heavy include: ${includes}")
  endif()
endforeach()

# A guard that is made and dropped at once guards nothing, and must draw a warning.
file(WRITE ${WORK}/dropped_guard.cpp
  "#include <spool/autograd/grad_mode.h>\nint main() { spool::NoGrad{}; }\n")
execute_process(COMMAND ${COMPILER} -std=c++20 -I${WORK}/prefix/include -fsyntax-only
  ${WORK}/dropped_guard.cpp ERROR_VARIABLE warnings)
if(NOT warnings MATCHES "nodiscard")
  message(FATAL_ERROR "`NoGrad{};` drew no warning: ${warnings}")
endif()
