find_package(JPEG QUIET)
find_package(ZLIB QUIET)
# Debian's libspng has no CMake package.
find_path(SPNG_INCLUDE_DIR spng.h)
find_library(SPNG_LIBRARY spng)

set(spool_image_FOUND FALSE)
if(JPEG_FOUND AND ZLIB_FOUND AND SPNG_INCLUDE_DIR AND SPNG_LIBRARY)
  set(spool_image_FOUND TRUE)
  if(NOT TARGET spool::spng)
    add_library(spool::spng UNKNOWN IMPORTED)
    set_target_properties(spool::spng PROPERTIES
      IMPORTED_LOCATION ${SPNG_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${SPNG_INCLUDE_DIR})
  endif()
endif()
