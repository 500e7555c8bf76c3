# Finds the system libraries. The installed package of a static spool runs this file too.

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(Iconv REQUIRED)
find_package(ZLIB REQUIRED)

# Debian's CMake packages for oneDNN, Highway and libzip need files that they do not depend on, so
# these are found by header and library.
function(spool_find_library name header)
  if(TARGET spool::${name})
    return()
  endif()
  find_path(SPOOL_${name}_INCLUDE_DIR ${header} REQUIRED PATH_SUFFIXES ${ARGN})
  find_library(SPOOL_${name}_LIBRARY ${name} REQUIRED PATH_SUFFIXES ${ARGN})
  add_library(spool::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(spool::${name} PROPERTIES
    IMPORTED_LOCATION ${SPOOL_${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${SPOOL_${name}_INCLUDE_DIR})
endfunction()

spool_find_library(dnnl oneapi/dnnl/dnnl.hpp)
spool_find_library(hwy hwy/highway.h)
spool_find_library(openblas cblas.h openblas-openmp openblas)
spool_find_library(zip zip.h)

# On Debian libbacktrace is an archive in g++'s own folder, which clang knows too.
if(NOT TARGET spool::backtrace)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libbacktrace.a
    OUTPUT_VARIABLE spool_gcc_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  cmake_path(GET spool_gcc_folder PARENT_PATH spool_gcc_folder)
  find_library(SPOOL_backtrace_LIBRARY NAMES libbacktrace.a backtrace REQUIRED
    HINTS ${spool_gcc_folder})
  find_file(SPOOL_backtrace_HEADER backtrace.h REQUIRED HINTS ${spool_gcc_folder}/include)
  add_library(spool::backtrace UNKNOWN IMPORTED GLOBAL)
  set_target_properties(spool::backtrace PROPERTIES IMPORTED_LOCATION ${SPOOL_backtrace_LIBRARY})
endif()

# pugixml's archive is preferred, so that a program which never opens a URL loads nothing for it.
if(NOT TARGET spool::pugixml)
  find_library(SPOOL_pugixml_LIBRARY NAMES libpugixml.a pugixml REQUIRED)
  spool_find_library(pugixml pugixml.hpp)
endif()

function(spool_link_dependencies target)
  find_path(SPOOL_fast_float_INCLUDE_DIR fast_float/fast_float.h REQUIRED)
  find_path(SPOOL_json_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
  find_path(SPOOL_date_INCLUDE_DIR date/date.h REQUIRED)
  # Only its header: the library is loaded on first use.
  find_path(SPOOL_curl_INCLUDE_DIR curl/curl.h REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${SPOOL_curl_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE spool::pugixml)
  target_include_directories(${target} SYSTEM PRIVATE
    ${SPOOL_fast_float_INCLUDE_DIR} ${SPOOL_json_INCLUDE_DIR} ${SPOOL_date_INCLUDE_DIR})
  # OpenMP comes first so that, under clang, libomp also serves oneDNN and the BLAS.
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX spool::dnnl spool::openblas spool::hwy
    spool::zip ZLIB::ZLIB Iconv::Iconv fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

  # The header is copied, because the rest of its folder would hide clang's own headers.
  configure_file(${SPOOL_backtrace_HEADER} ${PROJECT_BINARY_DIR}/backtrace/backtrace.h COPYONLY)
  set_property(SOURCE tensor/errors/call_stack.cpp APPEND PROPERTY
    INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/backtrace)
  target_link_libraries(${target} PRIVATE spool::backtrace)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,libbacktrace.a)
  # A GPU plugin looks for this symbol, which with a static spool is in the program.
  if(NOT BUILD_SHARED_LIBS)
    target_link_options(${target} INTERFACE
      LINKER:--export-dynamic-symbol=spool_capture_error_context)
  endif()

  # glibc's vector functions are weak references, for which a linker may not keep their library.
  include(CheckLibraryExists)
  check_library_exists(mvec _ZGVeN16v_logf "" SPOOL_HAS_LIBMVEC)
  if(SPOOL_HAS_LIBMVEC)
    target_compile_definitions(${target} PRIVATE SPOOL_HAS_LIBMVEC)
    target_link_libraries(${target} PRIVATE -Wl,--push-state,--no-as-needed,-lmvec,--pop-state)
  endif()
endfunction()
