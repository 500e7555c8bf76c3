# The MEX functions for Octave. make.m builds the same from inside MATLAB or Octave.

find_program(SPOOL_MKOCTFILE mkoctfile REQUIRED)
execute_process(COMMAND ${SPOOL_MKOCTFILE} --print OCTINCLUDEDIR OUTPUT_VARIABLE octave_include
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(spool_mex_header INTERFACE)
target_include_directories(spool_mex_header INTERFACE .)
target_include_directories(spool_mex_header SYSTEM INTERFACE ${octave_include} ${octave_include}/..)
target_link_libraries(spool_mex_header INTERFACE spool::spool)

add_library(spool_mex STATIC uncopied_array.cpp)
target_compile_definitions(spool_mex PUBLIC SPOOL_MEX_UNCOPIED)
target_link_libraries(spool_mex PUBLIC spool_mex_header)
# Unloading spool would crash its waiting threads.
target_link_options(spool_mex INTERFACE LINKER:-z,nodelete)
set_target_properties(spool_mex PROPERTIES POSITION_INDEPENDENT_CODE ON)
spool_set_warnings(spool_mex)

add_custom_target(spool_octave)

# The interpreter's own symbols are found when it loads the function.
function(spool_add_mex source library folder)
  cmake_path(GET source STEM name)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE ${library})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX .mex LIBRARY_OUTPUT_DIRECTORY ${folder})
  spool_set_warnings(${name})
  add_dependencies(spool_octave ${name})
endfunction()

foreach(name matrixExpansion matrixExpansionTranspose maxPooling zeroPadding)
  spool_add_mex(${name}.cpp spool_mex .)
  # `help` reads the .m file next to a MEX file.
  configure_file(${name}.m ${name}.m COPYONLY)
endforeach()
spool_add_mex(examples/logSumExp.cpp spool_mex examples)
spool_add_mex(tests/roundTrip.cpp spool_mex_header tests)
