# The optional libraries: `find_package(spool COMPONENTS name)` and the target spool::name.
#
# A component's folder has a dependencies.cmake, which finds its libraries quietly and sets
# spool_<name>_FOUND. Its CMakeLists.txt includes that and returns unless they were found. The
# package of a static spool runs the file too, since the program then links those libraries.

# Every installed library. Nothing links the CUDA backend, so no program depends on it.
add_custom_target(spool_libraries)
add_dependencies(spool_libraries spool)

# Makes the target spool_<name> from the given sources, and installs it with include/spool/<name>.h.
function(spool_add_component name)
  set(target spool_${name})
  add_library(${target} ${ARGN})
  add_library(spool::${name} ALIAS ${target})
  add_dependencies(spool_libraries ${target})
  target_link_libraries(${target} PUBLIC spool::spool PRIVATE fmt::fmt Threads::Threads)
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2> $<$<CONFIG:Release>:-O2>)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name}
    POSITION_INDEPENDENT_CODE ON
    VISIBILITY_INLINES_HIDDEN ON
    INSTALL_RPATH $ORIGIN
    INSTALL_RPATH_USE_LINK_PATH ON
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  spool_set_warnings(${target})
  spool_unite(${target} ${ARGN})
  spool_limit_exports(${target})

  # An export of its own, so that a program that links only spool::spool needs nothing more.
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
  install(TARGETS ${target} EXPORT spool-${name}-targets)
  install(EXPORT spool-${name}-targets NAMESPACE spool:: DESTINATION ${package_dir})
  install(FILES dependencies.cmake RENAME spool-${name}-dependencies.cmake
          DESTINATION ${package_dir})
  if(EXISTS ${PROJECT_SOURCE_DIR}/include/spool/${name}.h)
    install(FILES ${PROJECT_SOURCE_DIR}/include/spool/${name}.h
            DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool)
  endif()
endfunction()
