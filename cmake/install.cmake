# Installs the library, its public headers and the CMake package.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)

set_target_properties(spool PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS spool EXPORT spool-targets)
install(EXPORT spool-targets NAMESPACE spool:: DESTINATION ${package_dir})

include(cmake/installed_headers.cmake)
foreach(header IN LISTS SPOOL_INSTALLED_HEADERS)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/${folder})
endforeach()
install(FILES include/spool/dlpack.h include/spool/fmt.h include/spool/spool.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool)

get_target_property(SPOOL_LIBRARY_TYPE spool TYPE)
configure_file(cmake/spool-config.cmake.in spool-config.cmake @ONLY)
write_basic_package_version_file(spool-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/dependencies.cmake ${PROJECT_BINARY_DIR}/spool-config.cmake
              ${PROJECT_BINARY_DIR}/spool-config-version.cmake
        DESTINATION ${package_dir})

# CPack's settings are global, so they are left to a parent project.
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
endif()
