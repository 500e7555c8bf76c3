cmake_minimum_required(VERSION 3.22)
project(spool VERSION 0.2.0 LANGUAGES CXX DESCRIPTION "Eager tensors with tape-based autograd")

option(SPOOL_BUILD_CLI "Build the spool command" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_TUTORIALS "Build the tutorials" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_EXAMPLES "Build the example models" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_BENCH "Build the benchmark" OFF)
option(SPOOL_CUDA "Build the CUDA backend if nvcc is found" ON)
option(SPOOL_DISTRIBUTED "Build spool::distributed if MPI is found" ON)
option(SPOOL_IMAGE "Build spool::image if libjpeg-turbo and libspng are found" ON)
option(SPOOL_TOKENIZER "Build spool::tokenizer if PCRE2 and utf8proc are found" ON)
option(SPOOL_OCTAVE "Build the MEX functions for Octave" OFF)
option(SPOOL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(SPOOL_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(SPOOL_UNITY_BUILD "Compile the files of a folder as one unit" ON)
option(SPOOL_WERROR "Treat compiler warnings as errors" OFF)
set(SPOOL_CPU_KERNELS all CACHE STRING
  "The x86 instruction sets that get kernels beside plain C++: all, or some of avx512;avx2;sse4")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

include(GNUInstallDirs)
include(cmake/conda.cmake)
include(cmake/dependencies.cmake)
include(cmake/options.cmake)
include(cmake/gpu_source_hash.cmake)
include(cmake/exports.cmake)

# In dependency order: a folder includes only from those before it.
set(SPOOL_FOLDERS tensor backends runtime autograd ops io nn)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/spool)
foreach(folder IN LISTS SPOOL_FOLDERS)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/include/spool/${folder}
       SYMBOLIC)
endforeach()

list(TRANSFORM SPOOL_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/backends/cuda/(kernels|runtime|vendor)/|/io/(image|tokenizer)/[^/]+$")
add_library(spool ${sources})
add_library(spool::spool ALIAS spool)
target_compile_features(spool PUBLIC cxx_std_20)
target_include_directories(spool PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(spool PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  VISIBILITY_INLINES_HIDDEN ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
spool_link_dependencies(spool)
spool_set_warnings(spool)
spool_tune(spool)
spool_precompile(spool)
spool_unite(spool ${sources})
# In a larger unit, g++ 12 inlines date.h's parser and falsely warns about it.
set_source_files_properties(io/table/dates.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
spool_limit_exports(spool)
# dlclose must not unmap the code that the pool's threads wait in.
target_link_options(spool PRIVATE LINKER:-z,nodelete)
if(SPOOL_SANITIZE OR SPOOL_SANITIZE_THREADS)
  # Optimising instrumented code takes three times as long, and is worth it only in the kernels.
  file(GLOB_RECURSE kernels backends/cpu/*.cpp)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -Og SKIP_PRECOMPILE_HEADERS ON)
endif()

include(cmake/debugger.cmake)
include(cmake/install.cmake)
if(PROJECT_IS_TOP_LEVEL OR SPOOL_BUILD_TESTS)
  include(cmake/internals.cmake)
endif()

include(cmake/components.cmake)
if(SPOOL_CUDA)
  add_subdirectory(backends/cuda)
endif()
if(TARGET spool_cuda)
  add_dependencies(spool_libraries spool_cuda)
endif()
if(SPOOL_DISTRIBUTED)
  add_subdirectory(distributed)
endif()
if(SPOOL_IMAGE)
  add_subdirectory(io/image)
endif()
if(SPOOL_TOKENIZER)
  add_subdirectory(io/tokenizer)
endif()

if(SPOOL_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(SPOOL_OCTAVE)
  add_subdirectory(bindings/octave)
endif()

if(SPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SPOOL_BUILD_TUTORIALS)
  add_subdirectory(tutorials)
endif()
if(SPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SPOOL_BUILD_BENCH)
  add_subdirectory(bench)
endif()
