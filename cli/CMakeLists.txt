find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(spool_cli ${sources})
target_include_directories(spool_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(spool_cli PRIVATE SPOOL_CLI_VERSION="${PROJECT_VERSION}")
target_link_libraries(spool_cli PRIVATE spool::spool CLI11::CLI11 fmt::fmt ZLIB::ZLIB)
# The program spends its time inside the library, so optimising it would only slow the build.
target_compile_options(spool_cli PRIVATE -O0)
spool_set_warnings(spool_cli)
spool_precompile(spool_cli <spool/spool.h>)
spool_unite(spool_cli ${sources})

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(spool_cli PROPERTIES
  OUTPUT_NAME spool
  INSTALL_RPATH $ORIGIN/${libraries}
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS spool_cli)
# A link, because to Ninja a program of this name in the top folder would hide the library's target.
file(CREATE_LINK cli/spool ${PROJECT_BINARY_DIR}/spool SYMBOLIC)
