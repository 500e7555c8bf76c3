# `cpack -G TGZ` or `cpack -G DEB` in the build folder packs what `cmake --install` would install.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_CONTACT "The spool maintainers")
set(CPACK_PACKAGE_VENDOR spool)
set(CPACK_PACKAGE_DESCRIPTION "The spool C++ library, with its headers, CMake package and command.")
set(CPACK_PACKAGE_FILE_NAME spool-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git(/|$)" "^${PROJECT_SOURCE_DIR}/(build[^/]*|[.][a-z_]*cache)/")
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_PACKAGE_NAME libspool-dev)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, ca-certificates")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
if(SPOOL_LIBRARY_TYPE STREQUAL "SHARED_LIBRARY")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  # dpkg-shlibdeps would accept any OpenBLAS, but the other variants start their own thread pool.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libopenblas0-openmp)
else()
  # A program links these itself: see dependencies.cmake.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libdnnl-dev, libopenblas-openmp-dev, libhwy-dev, libfmt-dev, zlib1g-dev, libzip-dev")
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libpugixml-dev")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    string(REGEX MATCH "^[0-9]+" clang_major ${CMAKE_CXX_COMPILER_VERSION})
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libomp-${clang_major}-dev")
  endif()
endif()

include(CPack)
