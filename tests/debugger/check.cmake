# Runs the checks in program.cpp in gdb: on the live process, and then on its core file.

file(READ ${CMAKE_CURRENT_LIST_DIR}/program.cpp source)
string(REGEX MATCHALL "\n +// \\(gdb\\) [^\n]+" checks "${source}")
set(commands "frame function main\necho BEGIN\\n\n")
foreach(check IN LISTS checks)
  string(REGEX MATCH "\\(gdb\\) (.+) -> (.+)" parts "${check}")
  string(APPEND commands "print ${CMAKE_MATCH_1}\n")
  string(APPEND expected "${CMAKE_MATCH_2}\n")
endforeach()
file(WRITE ${PROGRAM}.gdb "${commands}echo END\\n\n")

function(check_in_gdb label)
  execute_process(COMMAND ${GDB} -nx -batch ${PROGRAM} ${ARGN} OUTPUT_VARIABLE log ERROR_VARIABLE log)
  string(REGEX MATCH "BEGIN(\n.*)END" printed "${log}")
  string(REGEX REPLACE "\n[$][0-9]+ = " "\n" printed "${CMAKE_MATCH_1}")
  string(REGEX REPLACE "0x[0-9a-f]+" ADDRESS printed "${printed}")
  if(NOT expected OR NOT printed STREQUAL "\n${expected}")
    message("${log}\nExpected:\n${expected}")
    message(SEND_ERROR "gdb printed something else for ${label}")
  endif()
endfunction()

# The two ways to load the printers. Only a shared library has the automatic one.
set(by_hand -ex "source ${SOURCE}/debugger/spool-gdb.py")
set(load ${by_hand})
if(SHARED)
  set(load -iex "add-auto-load-safe-path ${BUILD}")
endif()
# Threads' stacks and buffers would only make the core file larger.
set(ENV{OMP_NUM_THREADS} 1)
check_in_gdb("the process" ${load} -ex run -x ${PROGRAM}.gdb -ex "gcore ${PROGRAM}.core")
check_in_gdb("the core file" ${PROGRAM}.core ${by_hand} -x ${PROGRAM}.gdb)
file(REMOVE ${PROGRAM}.core)
