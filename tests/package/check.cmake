# Uses spool as its users do: installed, and through FetchContent.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${WORK})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/prefix)

# The README's first example is the program that is built.
file(READ ${SOURCE}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" example "${readme}")
file(WRITE ${WORK}/example.cpp "${CMAKE_MATCH_1}")
file(WRITE ${WORK}/houses.csv
  "NumRooms,RoofType,Price\nNA,NA,127500\n2,NA,106000\n4,Slate,178100\nNA,NA,140000\n")

set(configure ${CMAKE_COMMAND} -S ${SOURCE}/tests/package/consumer -G ${GENERATOR}
  -DCMAKE_CXX_COMPILER=${COMPILER} -DEXAMPLE=${WORK}/example.cpp)
run(${configure} -B ${WORK}/installed -DCMAKE_PREFIX_PATH=${WORK}/prefix)
run(${CMAKE_COMMAND} --build ${WORK}/installed)
run(${WORK}/installed/example WORKING_DIRECTORY ${WORK})

# Building the library a second time would take minutes, so this only configures.
run(${configure} -B ${WORK}/fetched -DFETCH_FROM=${SOURCE} -DSPOOL_CUDA=OFF)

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
