# Uses this build as its users do: from the CPack archive, and through FetchContent. matrix.sh also
# builds the library again, with each compiler, shared and static.

cmake_policy(VERSION 3.22)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${WORK})
run(${CPACK} --config ${BUILD}/CPackConfig.cmake -G TGZ -B ${WORK} -D CPACK_PACKAGE_FILE_NAME=prefix)
file(ARCHIVE_EXTRACT INPUT ${WORK}/prefix.tar.gz DESTINATION ${WORK})

# The command finds its library in the unpacked folder.
if(HAS_COMMAND)
  file(WRITE ${WORK}/line.csv "x,y\n1,3\n2,5\n3,7\n4,9\n5,11\n6,13\n")
  run(${WORK}/prefix/bin/spool train ${WORK}/line.csv --target y)
endif()

set(configure ${CMAKE_COMMAND} -S ${SOURCE}/tests/package/consumer -G ${GENERATOR}
  -DCMAKE_CXX_COMPILER=${COMPILER})
run(${configure} -B ${WORK}/installed -DCMAKE_PREFIX_PATH=${WORK}/prefix)
run(${CMAKE_COMMAND} --build ${WORK}/installed)
run(${WORK}/installed/train)
foreach(component image tokenizer)
  if(EXISTS ${BUILD}/io/${component}/CMakeFiles/spool_${component}.dir)
    run(${WORK}/installed/${component})
  endif()
endforeach()

# Building the library a second time would take minutes, so this only configures.
run(${configure} -B ${WORK}/fetched -DGIT_URL=unused -DFETCHCONTENT_SOURCE_DIR_SPOOL=${SOURCE}
  -DSPOOL_CUDA=OFF)

include(${CMAKE_CURRENT_LIST_DIR}/check_projects.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/check_headers.cmake)

# A scope guard that is a temporary has no effect, so it must cause a warning.
file(WRITE ${WORK}/dropped_guard.cpp
  "#include <spool/autograd/grad_mode.h>\nint main() { spool::NoGrad{}; }\n")
execute_process(COMMAND ${COMPILER} -std=c++20 -I${WORK}/prefix/include -fsyntax-only
  ${WORK}/dropped_guard.cpp ERROR_VARIABLE warnings)
if(NOT warnings MATCHES "nodiscard")
  message(FATAL_ERROR "`NoGrad{};` caused no warning: ${warnings}")
endif()
