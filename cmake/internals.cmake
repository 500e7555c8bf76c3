# spool_internals: the library with every symbol exported, for tests and fuzzers of spool::detail.
# It is linked from the same object files, and is never installed.

if(NOT BUILD_SHARED_LIBS)
  add_library(spool_internals ALIAS spool)
  return()
endif()

add_library(spool_internals SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:spool>)
add_dependencies(spool_internals spool)
# Error locations skip the stack frames of a file whose name starts with libspool.so.
set_target_properties(spool_internals PROPERTIES OUTPUT_NAME spool SUFFIX .so.internals)
target_compile_features(spool_internals INTERFACE cxx_std_20)
target_include_directories(spool_internals INTERFACE
  $<TARGET_PROPERTY:spool,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_options(spool_internals PRIVATE LINKER:-Bsymbolic-functions)
spool_link_dependencies(spool_internals)
configure_file(debugger/spool-gdb.py libspool.so.internals-gdb.py COPYONLY)

# A program that linked both would have two copies of the library's state, so CMake refuses it.
foreach(library spool spool_internals)
  set_target_properties(${library} PROPERTIES
    COMPATIBLE_INTERFACE_STRING SPOOL_LIBRARY INTERFACE_SPOOL_LIBRARY ${library})
endforeach()
