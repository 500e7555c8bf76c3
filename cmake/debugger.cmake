# gdb's pretty-printers, and the table of field offsets that they read from the library.

target_sources(spool PRIVATE debugger/layout.cpp)
set_source_files_properties(debugger/layout.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-access-control;-Wno-invalid-offsetof" SKIP_PRECOMPILE_HEADERS ON)
set(printers ${PROJECT_SOURCE_DIR}/debugger/spool-gdb.py)
install(FILES ${printers} DESTINATION ${CMAKE_INSTALL_DATADIR}/spool)

if(NOT BUILD_SHARED_LIBS)
  # No code refers to the table, so the linker would leave it out.
  target_link_options(spool INTERFACE LINKER:-u,spool_debug_layout)
  return()
endif()

# For a library FILE, gdb loads FILE-gdb.py if its folder is trusted. It trusts its own auto-load
# folder from the start, but looks there only if there is no script beside the library.
set(script libspool.so.${PROJECT_VERSION}-gdb.py)
configure_file(${printers} ${script} COPYONLY)
install(CODE "
  set(folder \"${CMAKE_INSTALL_LIBDIR}\")
  if(CMAKE_INSTALL_PREFIX MATCHES \"/usr/?$\" AND NOT IS_ABSOLUTE \"\${folder}\")
    set(folder \"share/gdb/auto-load/usr/\${folder}\")
  endif()
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}/\")
  file(INSTALL \"${PROJECT_BINARY_DIR}/${script}\" DESTINATION \"\${folder}\")")
