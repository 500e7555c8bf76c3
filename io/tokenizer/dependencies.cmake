# Finds PCRE2 and utf8proc by header and library, since Debian ships no CMake package for them.

set(spool_tokenizer_FOUND TRUE)
set(spool_pcre2-8_header pcre2.h)
set(spool_utf8proc_header utf8proc.h)
foreach(spool_library IN ITEMS pcre2-8 utf8proc)
  find_path(SPOOL_${spool_library}_INCLUDE_DIR ${spool_${spool_library}_header})
  find_library(SPOOL_${spool_library}_LIBRARY ${spool_library})
  if(SPOOL_${spool_library}_INCLUDE_DIR AND SPOOL_${spool_library}_LIBRARY)
    spool_find_library(${spool_library} ${spool_${spool_library}_header})
  else()
    set(spool_tokenizer_FOUND FALSE)
  endif()
endforeach()
